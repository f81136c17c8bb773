import { JobStatus } from "../components/controls";
import type { JobContent } from "../scene";
import type { PanelProps } from "./types";

/** HTML from Python's block renderer, which escapes every name and message. */
export type ReportContent = JobContent<{ html: string; pictures: string }>;

export function ReportPanel({ content }: Pick<PanelProps<ReportContent>, "content">) {
  if (content.status !== "ready") return <JobStatus job={content} />;
  return (
    <div class="ds-report">
      <div dangerouslySetInnerHTML={{ __html: content.html }} />
      {content.pictures && (
        <div class="ds-pictures" dangerouslySetInnerHTML={{ __html: content.pictures }} />
      )}
    </div>
  );
}
