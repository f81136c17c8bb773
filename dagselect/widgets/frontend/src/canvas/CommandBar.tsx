import { type Command, getSelectionCommands } from "./commands";
import type { CanvasContext } from "./context";

interface Props {
  restoreFocus(): void;
}

export function CommandButtons({ commands, restoreFocus }: Props & { commands: Command[] }) {
  return (
    <>
      {commands.map(({ label, tooltip, keys: [key], isPressed, run }) => (
        <button
          key={label}
          title={`${tooltip} (${key.length > 1 ? key : key.toUpperCase()})`}
          aria-pressed={isPressed}
          onClick={(event) => {
            restoreFocus();
            run(event.shiftKey);
          }}
        >
          {label}
        </button>
      ))}
    </>
  );
}

/** The commands for the selection, or a hint if there are none. */
export function CommandBar({ canvas, restoreFocus }: Props & { canvas: CanvasContext }) {
  const commands = canvas.interaction.pendingEdge ? [] : getSelectionCommands(canvas);
  return (
    <div class="ds-commands">
      <CommandButtons commands={commands} restoreFocus={restoreFocus} />
      {(!commands.length || !canvas.isEditing) && <span class="ds-hint">{getHint(canvas)}</span>}
    </div>
  );
}

function getHint({ isEditing, interaction }: CanvasContext): string {
  if (interaction.pendingEdge) {
    return "Select the other end, or empty space for a new variable. Esc cancels.";
  }
  if (!isEditing) return "Click a variable to control for it, and again to remove the control.";
  return "Click a variable or an arrow to change it. To draw an arrow, drag a variable's blue handle.";
}
