import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { scheduleCallback, type Connection } from "../connection";

const DEBOUNCE_MS = 400;

/** The graph as text. The response to an earlier request never replaces a newer draft. */
export function TextPane({ scene, sendRequest, isPending }: Connection) {
  const [draft, setDraft] = useState<{ text: string; isSent: boolean } | null>(null);
  const error = scene.text_error;

  const sendDraft = () => {
    if (!draft || draft.isSent) return;
    sendRequest("set_text", { text: draft.text });
    setDraft((latest) => (latest === draft ? { ...draft, isSent: true } : latest));
  };
  useEffect(() => scheduleCallback(DEBOUNCE_MS, sendDraft), [draft]);
  useLayoutEffect(() => {
    if (draft?.isSent && !isPending) setDraft(null);
  }, [draft, isPending]);

  return (
    <div class="ds-text">
      <textarea
        aria-label="The graph as text"
        aria-invalid={!!error}
        placeholder={
          "Or type the graph:\n\nability [latent]\nability -> {school wage}\nschool -> wage"
        }
        spellcheck={false}
        wrap="off"
        value={draft?.text ?? scene.text}
        onInput={(event) => setDraft({ text: event.currentTarget.value, isSent: false })}
        onBlur={sendDraft}
      />
      {scene.has_replaced_text && (
        <div class="ds-notice ds-replaced-text" data-severity="warning" role="status">
          <span>Your text had an error, and the graph has changed since.</span>
          <button onClick={() => sendRequest("restore_text")}>Show the text</button>
          <button onClick={() => sendRequest("discard_text")}>Discard it</button>
        </div>
      )}
      {error && (
        <div class="ds-notice ds-text-error" data-severity="bad" role="alert">
          {error}
        </div>
      )}
    </div>
  );
}
