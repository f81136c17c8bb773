import { useState } from "preact/hooks";
import type { Connection } from "../connection";
import { IconButton } from "../components/controls";
import type { Scene } from "../scene";
import { formatArrows } from "../components/text";

/** Alerts for conditions that can lose the user's work. */
export const Notices = ({
  scene: { file, draft, draft_error },
  sendRequest,
  hasTimedOut,
}: Connection) => (
  <>
    {draft && (
      <div class="ds-notice ds-draft" data-severity="warning" role="status">
        <span>
          <b>There is a draft of earlier work,</b> from {draft}.
        </span>
        <button onClick={() => sendRequest("restore_draft")}>Restore the draft</button>
        <button onClick={() => sendRequest("discard_draft")}>Discard it</button>
      </div>
    )}
    {draft_error && (
      <div class="ds-notice ds-save-error" data-severity="warning" role="alert">
        <span>{draft_error} Use “Copy as code” to keep this work.</span>
      </div>
    )}
    {hasTimedOut && (
      <div class="ds-notice ds-timeout" data-severity="warning" role="alert">
        <span>
          <b>The kernel is not answering.</b> If it is busy, your changes will follow. If it was
          restarted or has stopped, run the cell again to get this work back, or use “Copy as code”.
        </span>
      </div>
    )}
    {file?.error && (
      <div class="ds-notice ds-save-error" data-severity="bad" role="alert">
        <span>
          <b>Not saved.</b> {file.error}
        </span>
        {file.conflict && <button onClick={() => sendRequest("reload_file")}>Load the file</button>}
        <button onClick={() => sendRequest("overwrite_file")}>
          {file.conflict ? "Overwrite it" : "Try again"}
        </button>
      </div>
    )}
  </>
);

/** Why the last edit was rejected. The text pane shows its own errors. */
export function EditError({ scene: { edit_error: error } }: { scene: Scene }) {
  const [dismissedRevision, setDismissedRevision] = useState(-1);
  if (!error || dismissedRevision === error.revision) return null;
  return (
    <div class="ds-notice ds-edit-error" data-severity="bad" role="alert">
      <span>{formatArrows(error.message)}</span>
      <IconButton
        icon="cross"
        label="Dismiss"
        onClick={() => setDismissedRevision(error.revision)}
      />
    </div>
  );
}
