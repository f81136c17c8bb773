import { AuditPanel } from "./AuditPanel";
import { ColumnsPanel } from "./ColumnsPanel";
import { ComparisonPanel, ComparisonToolbar } from "./ComparisonPanel";
import { CurvePanel } from "./CurvePanel";
import { DefaultEstimatePanel } from "./DefaultEstimatePanel";
import { EstimatePanel } from "./EstimatePanel";
import { QuestionsPanel } from "./QuestionsPanel";
import { ReportPanel } from "./ReportPanel";
import type { PanelComponents } from "./types";

/** The components of each optional panel, by the `key` of its Python class. */
export const PANELS: Record<string, PanelComponents<any>> = {
  columns: { Body: ColumnsPanel },
  estimate: { Body: EstimatePanel },
  default_estimate: { Body: DefaultEstimatePanel },
  comparison: { Body: ComparisonPanel, Toolbar: ComparisonToolbar },
  curve: { Body: CurvePanel },
  questions: { Body: QuestionsPanel },
  balance: { Body: ReportPanel },
  sensitivity: { Body: ReportPanel },
  graph_tests: { Body: ReportPanel },
  audit: { Body: AuditPanel },
};
