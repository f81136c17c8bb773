// Isolation of keyboard events from the notebook, where `d d` deletes a cell.

import type { RefObject } from "preact";
import { useLayoutEffect } from "preact/hooks";

/** Returns props for the widget's root, which hide every key but Ctrl + S from JupyterLab. */
export function useKeyboardIsolation(root: RefObject<HTMLElement | null>) {
  // If the focused button is removed, the next key would go to the notebook.
  const hasFocus = () => root.current?.matches(":focus-within");
  const hadFocus = hasFocus();
  useLayoutEffect(() => {
    if (hadFocus && !hasFocus()) root.current!.focus({ preventScroll: true });
  });

  return {
    tabIndex: -1,
    // The attribute must be on the focused element: shortcuts bound to `:focus` ignore ancestors.
    onFocusIn: (event: Event) => suppressShortcuts(event, true),
    onFocusOut: (event: Event) => suppressShortcuts(event, false),
    // JupyterLab cancels line breaks and undo in a text box if it receives this event.
    onBeforeInputCapture: (event: Event) => event.stopPropagation(),
    onKeyDownCapture: (event: KeyboardEvent) => suppressShortcuts(event, !isSaveShortcut(event)),
  };
}

export const isSaveShortcut = (event: KeyboardEvent) =>
  event.key === "s" && (event.ctrlKey || event.metaKey);

const suppressShortcuts = ({ target }: Event, suppressed: boolean) =>
  (target as Element).toggleAttribute("data-lm-suppress-shortcuts", suppressed);
