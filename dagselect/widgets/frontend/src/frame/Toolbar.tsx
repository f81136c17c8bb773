import { useState } from "preact/hooks";
import { type Connection, scheduleCallback } from "../connection";
import { IconButton, SegmentedControl } from "../components/controls";
import { copyToClipboard } from "../export";
import { Help } from "./Help";

export type Mode = "columns" | "choose" | "edit";

interface Props extends Connection {
  mode: Mode;
  setMode(mode: Mode): void;
  isTextVisible: boolean;
  setTextVisible(visible: boolean): void;
}

/** Claims that edits are saved only while Python confirms them. */
function describeSaving({ scene: { file, running }, isPending, hasTimedOut }: Connection): string {
  if (!file || file.error) return "";
  if (hasTimedOut) return `Not saving to ${file.name}`;
  return isPending && !running ? "Waiting for the kernel…" : `Edits are saved to ${file.name}`;
}

export function Toolbar(props: Props) {
  const { scene, sendRequest, mode, setMode, isTextVisible, setTextVisible } = props;
  const [drawer, setDrawer] = useState<"code" | "help" | "svg" | null>(null);
  const [isCopied, setCopied] = useState(false);
  const [canEdit, canChoose] = [scene.modes.includes("edit"), scene.modes.includes("choose")];

  const modes: [Mode, string][] = [];
  if (canEdit && scene.has_data) modes.push(["columns", "Columns"]);
  if (canChoose) modes.push(["choose", "Choose controls"]);
  if (canEdit) modes.push(["edit", "Edit graph"]);

  function exportSvg(annotated: boolean) {
    sendRequest("export_svg", { annotated });
    setDrawer(null);
  }

  async function copyCode() {
    const succeeded = await copyToClipboard(scene.code);
    setCopied(succeeded);
    setDrawer(succeeded || drawer === "code" ? null : "code");
    scheduleCallback(2000, () => setCopied(false));
  }

  return (
    <>
      <div class="ds-toolbar">
        {modes.length > 1 && (
          <SegmentedControl label="Mode" value={mode} options={modes} onChange={setMode} />
        )}
        <SegmentedControl
          label="Effect"
          value={scene.effect}
          options={[
            ["total", "Total effect"],
            ["direct", "Direct effect"],
          ]}
          onChange={(effect) => sendRequest("set_effect", { effect })}
        />
        <span>
          <IconButton
            icon="undo"
            label="Undo"
            disabled={!scene.can_undo}
            onClick={() => sendRequest("undo")}
          />
          <IconButton
            icon="redo"
            label="Redo"
            disabled={!scene.can_redo}
            onClick={() => sendRequest("redo")}
          />
        </span>
        <span class="ds-hint ds-saving">{describeSaving(props)}</span>
        <span>
          {canEdit && !canChoose && (
            <button
              class="ds-borderless"
              aria-pressed={isTextVisible}
              onClick={() => setTextVisible(!isTextVisible)}
            >
              Text
            </button>
          )}
          <button
            class="ds-borderless ds-copy"
            title="Python that rebuilds all of this"
            onClick={copyCode}
          >
            {isCopied ? "Copied" : "Copy as code"}
          </button>
          <button
            class="ds-borderless"
            aria-pressed={drawer === "svg"}
            onClick={() => setDrawer(drawer === "svg" ? null : "svg")}
          >
            Save SVG
          </button>
          <button
            class="ds-borderless"
            aria-pressed={drawer === "help"}
            onClick={() => setDrawer(drawer === "help" ? null : "help")}
          >
            Help
          </button>
        </span>
      </div>
      {drawer === "help" && <Help canEdit={canEdit} canChoose={canChoose} />}
      {drawer === "svg" && (
        <div class="ds-drawer ds-export">
          <button onClick={() => exportSvg(false)}>Plain figure</button>
          <button onClick={() => exportSvg(true)}>With verdicts and legend</button>
        </div>
      )}
      {drawer === "code" && (
        <div class="ds-drawer">
          <p class="ds-note">This page cannot access the clipboard. Copy the code from here.</p>
          <textarea aria-label="Code" readOnly rows={10} value={scene.code} />
        </div>
      )}
    </>
  );
}
