import { Badge, NoColumnSymbol, VERDICT_SYMBOLS } from "../components/icons";
import type { Role, Scene } from "../scene";

const ROLE_LABELS: [Role, string][] = [
  ["treatment", "treatment"],
  ["outcome", "outcome"],
  ["adjusted", "controlled for"],
  ["latent", "latent"],
  ["selected", "selected"],
];

/** Lists only the symbols that the graph uses. */
export function Legend({ scene }: { scene: Scene }) {
  const { graph, validity } = scene.panels;
  const roles = new Set(graph.nodes.flatMap((node) => node.roles));
  const verdicts = new Set(validity.variables.map((variable) => variable.verdict));
  const renderEdgeEntry = (kind: string, label: string) => (
    <span>
      <svg class={`ds-swatch ds-edge ds-${kind}`} viewBox="0 0 22 14">
        <path class="ds-line" d="M0 7h22" />
      </svg>
      {label}
    </span>
  );
  return (
    <div class="ds-legend" aria-label="Legend">
      {ROLE_LABELS.filter(([role]) => roles.has(role)).map(([role, label]) => (
        <span>
          <svg class={`ds-swatch ds-${role}`} viewBox="0 0 22 14">
            <rect
              class="ds-box"
              x="2"
              y="2"
              width="18"
              height="10"
              rx={role === "adjusted" ? 0 : 3}
            />
            {role === "selected" && (
              <rect class="ds-box" x="4.5" y="4.5" width="13" height="5" rx="1" />
            )}
          </svg>
          {label}
        </span>
      ))}
      {Object.keys(VERDICT_SYMBOLS)
        .filter((verdict) => verdicts.has(verdict))
        .map((verdict) => (
          <span>
            <Badge verdict={verdict} />
            {verdict}
          </span>
        ))}
      {graph.nodes.some((node) => node.lacks_column) && (
        <span>
          <svg class="ds-icon" viewBox="0 0 16 16">
            <NoColumnSymbol />
          </svg>
          no column in the data
        </span>
      )}
      {graph.edges.some(({ key }) => key[1] === "--") &&
        renderEdgeEntry("undirected", "unknown direction")}
      {validity.causal_edges.length > 0 && renderEdgeEntry("causal", "causal path")}
      {validity.biasing_edges.length > 0 && renderEdgeEntry("biasing", "open biasing path")}
    </div>
  );
}
