import { useRef, useState } from "preact/hooks";
import { JobStatus } from "../components/controls";
import type { JobContent } from "../scene";
import type { PanelProps } from "./types";

interface Column {
  name: string;
  type: string;
  label: string;
  missing_count: number | null;
  tier: string | null;
}

export type ColumnsContent = JobContent<{ tiers: string[]; columns: Column[] }>;

const MAX_VISIBLE_ROWS = 200;
const TIER_TOOLTIPS: Record<string, string> = {
  before: "Determined before the treatment",
  treatment: "The cause under study",
  between: "Determined after the treatment and before the outcome",
  outcome: "The effect under study",
  after: "Determined after the outcome",
};

/** The columns of the data. Each click puts a column in a tier, and the graph follows. */
export function ColumnsPanel({ content, sendRequest }: PanelProps<ColumnsContent>) {
  const [search, setSearch] = useState("");
  const previousName = useRef<string | null>(null);
  if (content.status !== "ready") return <JobStatus job={content} />;
  const matches = content.columns.filter(({ name, label, type }) =>
    `${name} ${label} ${type}`.toLowerCase().includes(search.toLowerCase()),
  );
  const assignedCount = content.columns.filter(({ tier }) => tier).length;

  function assignTier(index: number, tier: string, extendsRange: boolean) {
    const anchor = matches.findIndex(({ name }) => name === previousName.current);
    const isRange = extendsRange && anchor >= 0 && !isEndpoint(tier);
    const range = matches.slice(Math.min(anchor, index), Math.max(anchor, index) + 1);
    const columns = isRange ? range.filter((column) => !isEndpoint(column.tier)) : [matches[index]];
    sendRequest("assign_columns", {
      names: columns.map(({ name }) => name),
      tier: !isRange && matches[index].tier === tier ? null : tier,
    });
    previousName.current = matches[index].name;
  }

  const renderRow = ({ name, type, label, missing_count, tier }: Column, index: number) => (
    <div key={name} class="ds-column-row" data-column={name}>
      <span title={`${name} ${label}`}>
        <b>{name}</b> <span class="ds-note">{label}</span>
      </span>
      <span class="ds-note">
        {type}
        {missing_count ? `, ${missing_count.toLocaleString("en")} missing` : ""}
      </span>
      <div class="ds-segmented-control" role="group" aria-label={name}>
        {content.tiers.map((option) => (
          <button
            title={TIER_TOOLTIPS[option]}
            aria-pressed={option === tier}
            // Otherwise Shift selects cells of the notebook.
            onMouseDown={(event) => event.stopPropagation()}
            onClick={(event) => assignTier(index, option, event.shiftKey)}
          >
            {option}
          </button>
        ))}
      </div>
    </div>
  );

  return (
    <>
      <div class="ds-presets">
        <input
          type="text"
          aria-label="Search the columns"
          placeholder={`Search ${content.columns.length} columns`}
          value={search}
          onInput={(event) => setSearch(event.currentTarget.value)}
        />
      </div>
      <div class="ds-rows">{matches.slice(0, MAX_VISIBLE_ROWS).map(renderRow)}</div>
      <p class="ds-note ds-active-reason">
        {assignedCount > 0 && `${assignedCount} sorted. `}
        {matches.length > MAX_VISIBLE_ROWS && `The first ${MAX_VISIBLE_ROWS} matches are listed. `}
        Choose the treatment and the outcome, and say when each other relevant column was
        determined. Shift-click sorts a range. Every variable may affect all later ones, and columns
        that you skip stay out of the graph.
      </p>
    </>
  );
}

const isEndpoint = (tier: string | null) => tier === "treatment" || tier === "outcome";
