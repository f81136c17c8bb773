import { useLayoutEffect, useRef } from "preact/hooks";
import type { CanvasContext } from "./context";

interface Props {
  canvas: CanvasContext;
  suggestions: string[];
  listId: string;
  restoreFocus(): void;
}

/** The input for a name or a justification, positioned over the canvas. */
export function TextInput({ canvas, suggestions, listId, restoreFocus }: Props) {
  const { textEntry, ...selection } = canvas.interaction;
  const { position, label, value, commit } = textEntry!;
  const input = useRef<HTMLInputElement>(null);
  const isFinished = useRef(false);
  const { x, y } = canvas.viewport.toScreen(position);

  useLayoutEffect(() => {
    input.current!.value = value ?? "";
    input.current!.focus({ preventScroll: true });
    input.current!.select();
  }, []);

  function finishEntry(isAccepted: boolean) {
    if (isFinished.current) return;
    isFinished.current = true;
    canvas.setInteraction(isAccepted ? commit(input.current!.value.trim()) : selection);
  }

  function handleKeyDown(event: KeyboardEvent) {
    if (event.isComposing || (event.key !== "Enter" && event.key !== "Escape")) return;
    event.preventDefault();
    finishEntry(event.key === "Enter");
    restoreFocus();
  }

  return (
    <>
      <input
        ref={input}
        type="text"
        class="ds-name-input"
        aria-label={label}
        placeholder={label}
        list={label === "Name of the variable" ? listId : undefined}
        spellcheck={false}
        style={{
          left: `clamp(80px, ${x}px, 100% - 80px)`,
          top: `clamp(16px, ${y}px, 100% - 16px)`,
        }}
        onKeyDown={handleKeyDown}
        onBlur={() => finishEntry(true)}
      />
      <datalist id={listId}>
        {suggestions.map((column) => (
          <option value={column} />
        ))}
      </datalist>
    </>
  );
}
