type Shortcut = [action: string, pointer: string, keys: string];

const CHOOSER_SHORTCUTS: Shortcut[] = [
  ["Control for a variable", "Click it, or tick its row", "Space"],
];
const EDITOR_SHORTCUTS: Shortcut[] = [
  ["Add a variable", "Double-click empty space", "N"],
  ["Rename it", "Double-click it", "F2"],
  ["Draw an arrow", "Drag from the handle, or Shift-drag", "A, select, Enter"],
  ["Draw ↔, an unobserved common cause", "Alt-drag", "B, select, Enter"],
  ["Treatment, outcome, latent, selected", "Click it, then the button", "T, O, L, S"],
  ["Select an arrow; reverse it", "Click it, then the button", "E; R"],
  ["Make its direction unknown; justify it", "Click it, then the button", "U; J"],
  ["Select several variables", "Ctrl-click, or Shift-drag empty space", "M to keep one; Ctrl + A"],
  ["Group them; collapse or expand", "The button", "K; C"],
  ["Delete", "Click it, then the button", "Delete"],
];
const COMMON_SHORTCUTS: Shortcut[] = [
  ["Select a variable", "Click it", "Arrow keys, or . for the next"],
  ["Move it", "Drag it", "Shift + arrow keys"],
  ["Zoom; pan", "Ctrl + wheel, or pinch; drag empty space", "+, -, 0"],
  ["Leave the canvas", "", "Escape"],
  ["Undo; redo", "", "Ctrl + Z; Ctrl + Shift + Z"],
];

export const Help = ({ canEdit, canChoose }: { canEdit: boolean; canChoose: boolean }) => (
  <div class="ds-drawer ds-help">
    {[
      ...(canChoose ? CHOOSER_SHORTCUTS : []),
      ...(canEdit ? EDITOR_SHORTCUTS : []),
      ...COMMON_SHORTCUTS,
    ].map(([action, pointer, keys]) => (
      <>
        <b>{action}</b>
        <span>{pointer}</span>
        <span>{keys}</span>
      </>
    ))}
  </div>
);
