import { JobStatus, RemarkList } from "../components/controls";
import { computeDomain, ErrorBar } from "../components/intervals";
import type { Interval, JobContent, Remarks, Severity } from "../scene";
import type { PanelProps } from "./types";

interface Preview extends Remarks {
  title: string;
  validity_label: string;
  severity: Severity;
  intervals: Interval[];
}

/** The estimate for the current controls, labeled with their validity. */
export function EstimatePanel({ content }: PanelProps<JobContent<Preview>>) {
  if (content.status !== "ready") {
    return (
      <div class="ds-estimate" data-status={content.status}>
        <JobStatus job={content} />
      </div>
    );
  }
  const { title, validity_label, severity, intervals } = content;
  return (
    <div class="ds-estimate" data-status="ready" data-severity={severity} aria-live="polite">
      <div class="ds-estimate-title">
        <span class="ds-note">{title}</span>
        <span class="ds-validity-label">{validity_label}</span>
      </div>
      {intervals.map((interval) => (
        <div>
          {interval.label && <p class="ds-note">{interval.label}</p>}
          <span class="ds-value">{interval.coef_text}</span>{" "}
          <span class="ds-interval-text">{interval.interval_text}</span>
          <ErrorBar interval={interval} domain={computeDomain(intervals, true)} />
        </div>
      ))}
      <RemarkList remarks={content} />
    </div>
  );
}
