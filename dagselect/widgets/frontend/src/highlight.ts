import type { EdgeKey, Severity } from "./scene";

/** The part of the graph that a hovered row or reason refers to. */
export interface Highlight {
  node?: string;
  edges: EdgeKey[];
  severity?: Severity;
}

export type SetHighlight = (highlight: Highlight | null) => void;

/** Returns handlers that apply `highlight` while an element is hovered or focused. */
export function createHighlightHandlers(highlight: Highlight, setHighlight: SetHighlight) {
  const apply = () => setHighlight(highlight);
  const clear = () => setHighlight(null);
  return { onPointerEnter: apply, onPointerLeave: clear, onFocusIn: apply, onFocusOut: clear };
}
