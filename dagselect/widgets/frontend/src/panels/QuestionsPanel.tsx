import { useState } from "preact/hooks";
import { JobStatus } from "../components/controls";
import { formatArrows } from "../components/text";
import { type EdgeKey, getEdgeId, type JobContent } from "../scene";
import type { PanelProps } from "./types";

interface Question {
  text: string;
  /** The violation that the answer "yes" causes. */
  consequence: string;
  edge: EdgeKey;
}

interface Content {
  result: JobContent<{ controls_text: string; questions: Question[]; open_count: number }>;
  justifications: string[];
}

/** The assumptions that could overturn the controls. Each reply is recorded in the graph. */
export function QuestionsPanel({ content, sendRequest }: PanelProps<Content>) {
  const { result, justifications } = content;
  const [replies, setReplies] = useState<Record<string, string>>({});

  const renderQuestion = ({ text, consequence, edge }: Question) => {
    const id = getEdgeId(edge);
    const justification = replies[id] ?? "";
    const sendAnswer = (isPresent: boolean) =>
      sendRequest("answer_question", { edge, is_present: isPresent, justification });
    return (
      <div key={id} class="ds-question" data-question={edge.join(" ")}>
        <div>
          <b>{text}</b>
          <p class="ds-note">If so: {formatArrows(consequence)}</p>
        </div>
        <input
          type="text"
          aria-label="Reason"
          placeholder="Why, or why not?"
          value={justification}
          onInput={(event) => setReplies({ ...replies, [id]: event.currentTarget.value })}
        />
        <button
          title="Record the reason, which is required, in the graph"
          aria-disabled={!justification.trim()}
          onClick={() => justification.trim() && sendAnswer(false)}
        >
          No
        </button>
        <button title="Change the graph accordingly" onClick={() => sendAnswer(true)}>
          Yes
        </button>
      </div>
    );
  };

  return (
    <div class="ds-questions">
      <JobStatus job={result} />
      {result.status === "ready" && (
        <>
          <p class="ds-note">
            Single changes to the graph that would invalidate controlling for {result.controls_text}
            : {result.open_count || "none"} unanswered.
          </p>
          {result.questions.map(renderQuestion)}
        </>
      )}
      {justifications.length > 0 && (
        <div class="ds-justifications">
          <b>Justifications</b>
          <ul>
            {justifications.map((text) => (
              <li>{formatArrows(text)}</li>
            ))}
          </ul>
        </div>
      )}
    </div>
  );
}
