// The nodes and edges, with classes for their selection and highlight state.

import type { Highlight } from "../highlight";
import { type EdgeKey, getEdgeId, type GraphEdge, type Scene } from "../scene";
import { type CanvasContext, findNodeAt } from "./context";
import { createPreviewEdge, EdgeShape, NodeShape } from "./shapes";

interface Props {
  canvas: CanvasContext;
  scene: Scene;
  highlight: Highlight | null;
  idPrefix: string;
}

const toIdSet = (keys: EdgeKey[] = []) => new Set(keys.map(getEdgeId));
const joinClasses = (conditions: Record<string, unknown>) =>
  Object.keys(conditions)
    .filter((className) => conditions[className])
    .join(" ");

export function Graph({ canvas, scene, highlight, idPrefix }: Props) {
  const { graph, interaction, isEditing } = canvas;
  const { drag, pendingEdge, marquee } = interaction;
  const { validity } = scene.panels;
  const nodes = new Map(
    graph.nodes.map((node) => [node.name, { ...node, ...drag?.positions.get(node.name) }]),
  );
  const variables = new Map(validity.variables.map((variable) => [variable.name, variable]));
  const cycle = scene.edit_error?.cycle ?? [];
  const causalIds = toIdSet(validity.causal_edges);
  const biasingIds = toIdSet(validity.biasing_edges);
  const cycleIds = toIdSet(cycle);
  const highlightedIds = toIdSet(highlight?.edges);
  const highlightedNodes = new Set(
    highlight?.edges.flatMap(([source, , target]) => [source, target]),
  );
  const verdicts = new Map(Object.entries(validity.box_verdicts));
  const pendingTarget = pendingEdge?.end && findNodeAt(canvas, pendingEdge.end);

  const createStraightEdges = ([source, type, target]: EdgeKey) =>
    nodes.has(source) && nodes.has(target)
      ? [createPreviewEdge(nodes.get(source)!, type, nodes.get(target)!)]
      : [];

  const renderEdge = (edge: GraphEdge) => {
    const id = getEdgeId(edge.key);
    const isDragged = drag?.positions.has(edge.key[0]) || drag?.positions.has(edge.key[2]);
    // An edge on both kinds of path is drawn as causal, unless a biasing path is highlighted.
    const isHighlightedBias = highlightedIds.has(id) && highlight?.severity === "bad";
    const isBiasing = biasingIds.has(id) && (isHighlightedBias || !causalIds.has(id));
    const classNames = joinClasses({
      "ds-causal": causalIds.has(id) && !isBiasing,
      "ds-biasing": isBiasing,
      "ds-cycle": cycleIds.has(id),
      "ds-highlighted": highlightedIds.has(id),
      "ds-active": edge === canvas.selectedEdge,
    });
    const shape = isDragged ? createStraightEdges(edge.key)[0] : edge;
    return <EdgeShape key={id} edge={shape} classNames={classNames} />;
  };
  // The rejected edge is drawn too, since it closes the cycle.
  const existingIds = toIdSet(graph.edges.map((edge) => edge.key));
  const rejectedEdges = cycle.filter((key) => !existingIds.has(getEdgeId(key)));

  return (
    <g
      class={joinClasses({
        "ds-has-highlight": highlightedIds.size,
        "ds-has-cycle": cycleIds.size,
      })}
    >
      {graph.edges.map(renderEdge)}
      <g class="ds-preview">
        {rejectedEdges.flatMap(createStraightEdges).map((edge) => (
          <EdgeShape edge={edge} classNames="ds-cycle" />
        ))}
        {pendingEdge?.end &&
          pendingEdge.sources
            .filter((source) => nodes.has(source) && source !== pendingTarget?.name)
            .map((source) => (
              <EdgeShape
                edge={createPreviewEdge(
                  nodes.get(source)!,
                  pendingEdge.type,
                  pendingTarget ?? pendingEdge.end!,
                )}
                classNames="ds-active"
              />
            ))}
        {marquee && (
          <path
            class="ds-marquee"
            d={`M${marquee[0].x} ${marquee[0].y}H${marquee[1].x}V${marquee[1].y}H${marquee[0].x}z`}
          />
        )}
      </g>
      {[...nodes.values()].map((node, index) => (
        <NodeShape
          key={node.name}
          id={`${idPrefix}-${index}`}
          node={node}
          verdict={verdicts.get(node.name)}
          reason={variables.get(node.name)?.reason}
          isEditing={isEditing}
          classNames={joinClasses({
            "ds-active":
              !canvas.selectedEdge && canvas.selectedNodes.some(({ name }) => name === node.name),
            "ds-hovered": [highlight?.node, pendingTarget?.name].includes(node.name),
            "ds-highlighted": highlightedNodes.has(node.name) || node.name === highlight?.node,
          })}
        />
      ))}
    </g>
  );
}
