import { useState } from "preact/hooks";
import { type ReportContent, ReportPanel } from "./ReportPanel";
import type { PanelProps } from "./types";

/** The text of each widget's audit. It may name private files, so the scene does not hold it. */
const textByWidget = new Map<string, string>();

export function AuditPanel({ content, scene, sendRequest }: PanelProps<ReportContent>) {
  const [text, setText] = useState(textByWidget.get(scene.id) ?? "");
  textByWidget.set(scene.id, text);
  return (
    <>
      <div class="ds-audit">
        <textarea
          aria-label="The regression to audit"
          placeholder={
            "Paste a regression in Stata, R or Python, or a formula:\nreg y x age, robust"
          }
          rows={3}
          spellcheck={false}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
        <button class="ds-primary" onClick={() => sendRequest("audit_model", { text })}>
          Audit it
        </button>
      </div>
      <ReportPanel content={content} />
    </>
  );
}
