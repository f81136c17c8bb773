import { IconPath, NoColumnSymbol, VerdictSymbol } from "../components/icons";
import { memoizeByValue } from "../components/memoize";
import { type EdgeType, getEdgeId, type GraphEdge, type GraphNode, type Point } from "../scene";

const LINE_HEIGHT = 16;

interface NodeProps {
  id: string;
  node: GraphNode;
  verdict?: string;
  reason?: string;
  classNames: string;
  isEditing: boolean;
}

export const NodeShape = memoizeByValue(NodeElement);
export const EdgeShape = memoizeByValue(EdgeElement);

function NodeElement({ id, node, verdict, reason, classNames, isEditing }: NodeProps) {
  const { name, width, height, lines, roles, members, cluster } = node;
  const [left, top] = [-width / 2, -height / 2];
  const isControlled = roles.includes("adjusted");
  const renderRect = (className: string, padding: number) => (
    <rect
      class={className}
      x={left - padding}
      y={top - padding}
      width={width + 2 * padding}
      height={height + 2 * padding}
      rx={Math.max(0, (isControlled ? 0 : 8) + padding)}
    />
  );
  const tooltipParts = [
    name,
    members.join(", "),
    cluster && `in ${cluster}, within which any relation is possible`,
    ...roles,
    node.lacks_column && "the data has no such column",
    verdict && `${verdict}. ${reason ?? ""}`,
  ].filter(Boolean);
  return (
    <g
      id={id}
      class={`ds-node ${roles.map((role) => `ds-${role}`).join(" ")} ${classNames}`}
      transform={`translate(${node.x} ${node.y})`}
      role="option"
      aria-checked={isControlled}
      style={{
        "--ds-max-label-scale": Math.min((width - 2) / (width - 22), lines.length > 1 ? 1.15 : 1.8),
      }}
      data-node={name}
      data-verdict={verdict}
    >
      <title>{tooltipParts.join(" · ")}</title>
      {renderRect("ds-outline", 5)}
      {members.length > 0 && <g transform="translate(4 4)">{renderRect("ds-box ds-stack", 0)}</g>}
      {renderRect("ds-box", 0)}
      {roles.includes("selected") && renderRect("ds-box", -3)}
      <g class={members.length ? "ds-label ds-cluster-label" : "ds-label"}>
        {lines.map((line, row) => (
          <text y={(row - (lines.length - 1) / 2) * LINE_HEIGHT + 4.5}>{line}</text>
        ))}
      </g>
      {cluster && (
        <text class="ds-cluster-name" y={height / 2 + 11}>
          {cluster}
        </text>
      )}
      {node.lacks_column && (
        <g transform={`translate(${width / 2 - 8} ${top - 9})`}>
          <NoColumnSymbol />
        </g>
      )}
      {verdict && (
        <g transform={`translate(${left - 8} ${top - 9})`}>
          <VerdictSymbol verdict={verdict} />
        </g>
      )}
      {isEditing && (
        <g class="ds-handle" transform={`translate(${width / 2 - 3} -8)`}>
          <title>Drag to another variable to draw an arrow. Hold Alt for ↔</title>
          <circle cx="8" cy="8" r="9" />
          <IconPath name="arrow" />
        </g>
      )}
    </g>
  );
}

function EdgeElement({ edge, classNames }: { edge: GraphEdge; classNames: string }) {
  return (
    <g
      class={`ds-edge ${edge.key[1] === "<->" ? "ds-bidirected" : ""} ${classNames}`}
      data-edge={edge.key.join(" ")}
      data-edge-id={getEdgeId(edge.key)}
    >
      <title>{[edge.description, edge.justification].filter(Boolean).join(" · ")}</title>
      <path class="ds-outline" d={edge.path} />
      <path class="ds-line" d={edge.path} />
      <path class="ds-heads" d={edge.heads} />
    </g>
  );
}

type Endpoint = Point & Partial<GraphNode>;

/** Returns a straight edge to display during a gesture, until Python routes it. */
export function createPreviewEdge(from: Endpoint, arrow: EdgeType, to: Endpoint): GraphEdge {
  const [start, end] = [findBorderPoint(from, to), findBorderPoint(to, from)];
  return {
    key: [from.name ?? "", arrow, to.name ?? ""],
    path: `M${start.x},${start.y}L${end.x},${end.y}`,
    heads:
      (arrow.endsWith(">") ? drawArrowhead(end, from) : "") +
      (arrow === "<->" ? drawArrowhead(start, to) : ""),
  };
}

function findBorderPoint({ x, y, width, height }: Endpoint, toward: Point): Point {
  if (!width || !height) return { x, y };
  const [dx, dy] = [toward.x - x, toward.y - y];
  const ratio = Math.max(Math.abs(dx) / (width / 2 + 2), Math.abs(dy) / (height / 2 + 2), 1);
  return { x: x + dx / ratio, y: y + dy / ratio };
}

function drawArrowhead(tip: Point, from: Point): string {
  const angle = Math.atan2(from.y - tip.y, from.x - tip.x);
  const formatCorner = (offset: number) =>
    `${tip.x + 10 * Math.cos(angle + offset)},${tip.y + 10 * Math.sin(angle + offset)}`;
  return `M${tip.x},${tip.y} ${formatCorner(0.38)} ${formatCorner(-0.38)}Z`;
}
