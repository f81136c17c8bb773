// The three views of the validity panel, which have fixed locations around the canvas.

import { useState } from "preact/hooks";
import { Badge, VERDICT_BY_SEVERITY } from "../components/icons";
import { formatArrows } from "../components/text";
import { createHighlightHandlers, type SetHighlight } from "../highlight";
import type { ValidityContent, Variable } from "../scene";
import type { PanelProps } from "./types";

type Props = PanelProps<ValidityContent>;

const MAX_ROWS_WITHOUT_FILTER = 12;
const MAX_ROWS_WITH_REASONS = 6;

export function Banner({ content, sendRequest }: Props) {
  const { severity, title, detail, repair, routes } = content;
  return (
    <div class="ds-banner" data-severity={severity}>
      <Badge verdict={VERDICT_BY_SEVERITY[severity]} />
      <span role="status" class="ds-clamped" title={detail}>
        <b>{title}</b> {formatArrows(detail)}
      </span>
      {repair && (
        <button
          class="ds-primary ds-repair"
          title={repair.tooltip}
          onClick={() => sendRequest("set_controls", { controls: repair.controls })}
        >
          {repair.label}
        </button>
      )}
      {routes.map(({ label, tooltip, options }) => (
        <button
          key={label}
          class="ds-primary"
          title={tooltip}
          onClick={() => sendRequest("set_estimate_options", { estimate_options: options })}
        >
          {label}
        </button>
      ))}
    </div>
  );
}

export function ReasonList({ content: { reasons }, setHighlight }: Props) {
  if (!reasons.length) return null;
  return (
    <div class="ds-reasons" role="list" aria-label="Reasons">
      {reasons.map(({ text, severity, edges }) => (
        <div
          role="listitem"
          tabIndex={0}
          data-severity={severity}
          {...createHighlightHandlers({ edges, severity }, setHighlight)}
        >
          {formatArrows(text)}
        </div>
      ))}
    </div>
  );
}

export function VariableList({ content, sendRequest, setHighlight }: Props) {
  const [filter, setFilter] = useState("");
  const { variables, presets, valid } = content;
  const [activeName, setActiveName] = useState<string | null>(null);
  // In a long list each row is one line, and only the active row's reason is shown, below the list.
  const isCompact = variables.length > MAX_ROWS_WITH_REASONS;
  const activeVariable = variables.find(({ name }) => name === activeName);
  const matchesFilter = ({ name, verdict, role }: Variable) =>
    `${name} ${verdict} ${role}`.toLowerCase().includes(filter.toLowerCase());

  const renderReason = ({ reason, locked_reason, valid_if_toggled, controlled }: Variable) => (
    <>
      {formatArrows(reason)}
      {!locked_reason && valid_if_toggled && !valid && (
        <b> {controlled ? "Dropping" : "Adding"} it makes the set valid.</b>
      )}
    </>
  );

  const renderRow = (variable: Variable) => {
    const { name, box, verdict, role, locked_reason, edges } = variable;
    const highlightRow: SetHighlight = (highlight) => {
      if (highlight) setActiveName(name);
      setHighlight(highlight);
    };
    return (
      <label
        key={name}
        class="ds-row"
        data-row={name}
        title={locked_reason ?? undefined}
        {...createHighlightHandlers({ node: box, edges }, highlightRow)}
      >
        <input
          type="checkbox"
          aria-label={`Control for ${name}`}
          checked={variable.controlled}
          disabled={!!locked_reason}
          onClick={(event) => {
            // The checkbox changes with the next scene, together with the estimate.
            event.preventDefault();
            sendRequest("toggle_control", { name });
          }}
        />
        <span class="ds-row-name" title={`${name}: ${role}`}>
          <b>{name}</b> <span class="ds-note">{role}</span>
        </span>
        <span class="ds-verdict">
          {variable.required ? "required" : verdict}
          <Badge verdict={verdict} />
        </span>
        {!isCompact && <span class="ds-note ds-row-reason">{renderReason(variable)}</span>}
      </label>
    );
  };

  return (
    <>
      <div class="ds-presets">
        {presets.map(({ label, tooltip, controls }) => (
          <button
            key={label}
            title={tooltip}
            onClick={() => sendRequest("set_controls", { controls })}
          >
            {label}
          </button>
        ))}
        {(variables.length > MAX_ROWS_WITHOUT_FILTER || filter) && (
          <input
            type="text"
            aria-label="Filter the variables"
            placeholder="Filter"
            value={filter}
            onInput={(event) => setFilter(event.currentTarget.value)}
          />
        )}
      </div>
      <div class={isCompact ? "ds-rows ds-compact" : "ds-rows"}>
        {variables.filter(matchesFilter).map(renderRow)}
      </div>
      {isCompact && (
        <p class="ds-note ds-active-reason" aria-live="polite">
          {activeVariable ? renderReason(activeVariable) : "Point at a row to read the reason."}
        </p>
      )}
    </>
  );
}
