// The keyboard shortcuts of the canvas.

import { getEdgeId, type GraphNode, type Point } from "../scene";
import { getGraphCommands, getSelectionCommands } from "./commands";
import { activateNode, type CanvasContext, moveNodes, selectNames } from "./context";
import { ZOOM_STEP } from "./viewport";

const DIRECTIONS: Record<string, Point> = {
  ArrowLeft: { x: -1, y: 0 },
  ArrowRight: { x: 1, y: 0 },
  ArrowUp: { x: 0, y: -1 },
  ArrowDown: { x: 0, y: 1 },
};
const MOVE_STEP = 20;

export function handleKeyDown(canvas: CanvasContext, event: KeyboardEvent): void {
  if (event.key === "Escape") return handleEscape(canvas, event.currentTarget as SVGElement);
  if (canvas.isEditing && event.key === "a" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    const names = canvas.graph.nodes.map(({ name }) => name);
    return selectNames(canvas, names);
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const handler = findHandler(canvas, key, event.shiftKey);
  if (!handler) return;
  event.preventDefault();
  handler();
}

/** Cancels a pending edge, or else returns the focus to the notebook. */
function handleEscape({ interaction, setInteraction }: CanvasContext, svg: SVGElement): void {
  if (!interaction.pendingEdge) {
    svg.blur();
    const host = svg.closest(".ds-widget")!.parentElement?.closest<HTMLElement>(".jp-Cell");
    host?.focus({ preventScroll: true });
  }
  setInteraction({});
}

function findHandler(
  canvas: CanvasContext,
  key: string,
  shiftKey: boolean,
): (() => void) | undefined {
  const { viewport, selectedNode } = canvas;
  const direction = DIRECTIONS[key];
  if (direction && shiftKey && selectedNode) return () => shiftSelection(canvas, direction);
  if (direction) return () => selectNearestNode(canvas, direction);
  const commands = [...getSelectionCommands(canvas), ...getGraphCommands(canvas)];
  const command = commands.find(({ keys }) => keys.includes(key));
  if (command) return () => command.run(shiftKey);
  const activateSelection = () => selectedNode && activateNode(canvas, selectedNode);
  const handlers: Record<string, () => void> = {
    Enter: activateSelection,
    " ": activateSelection,
    m: () =>
      canvas.isEditing &&
      selectNames(
        canvas,
        canvas.selectedNodes.map(({ name }) => name),
      ),
    ".": () => selectNode(canvas, getNextItem(canvas.graph.nodes, selectedNode)),
    e: () => selectNextEdge(canvas),
    "+": () => viewport.zoomBy(ZOOM_STEP),
    "=": () => viewport.zoomBy(ZOOM_STEP),
    "-": () => viewport.zoomBy(1 / ZOOM_STEP),
    "0": viewport.fitGraph,
  };
  return handlers[key];
}

function shiftSelection(canvas: CanvasContext, direction: Point): void {
  const positions = new Map<string, Point>();
  for (const node of canvas.selectedNodes) {
    const { x, y } = canvas.interaction.drag?.positions.get(node.name) ?? node;
    positions.set(node.name, { x: x + MOVE_STEP * direction.x, y: y + MOVE_STEP * direction.y });
  }
  moveNodes(canvas, positions);
}

/** Selects the nearest node in `direction` from the selected node. */
function selectNearestNode(canvas: CanvasContext, direction: Point): void {
  const { selectedNode: origin, graph } = canvas;
  if (!origin) return selectNode(canvas, graph.nodes[0]);
  const getForwardOffset = ({ x, y }: Point) =>
    (x - origin.x) * direction.x + (y - origin.y) * direction.y;
  const getLateralOffset = ({ x, y }: Point) =>
    Math.abs((x - origin.x) * direction.y - (y - origin.y) * direction.x);
  const getCost = (point: Point) => getForwardOffset(point) + 2 * getLateralOffset(point);
  const candidates = graph.nodes.filter((node) => getForwardOffset(node) > 1);
  selectNode(canvas, candidates.sort((a, b) => getCost(a) - getCost(b))[0]);
}

function selectNode(canvas: CanvasContext, node: GraphNode | undefined): void {
  if (!node) return;
  const { pendingEdge, markedNames } = canvas.interaction;
  canvas.setInteraction({
    nodeName: node.name,
    markedNames,
    pendingEdge: pendingEdge && { ...pendingEdge, end: node },
  });
  canvas.viewport.scrollIntoView(node);
}

function selectNextEdge(canvas: CanvasContext): void {
  const nodeName = canvas.selectedNode?.name;
  const incidentEdges = canvas.graph.edges.filter(
    ({ key: [source, , target] }) => !nodeName || source === nodeName || target === nodeName,
  );
  const edge = getNextItem(incidentEdges, canvas.selectedEdge);
  if (canvas.isEditing && edge) canvas.setInteraction({ nodeName, edgeId: getEdgeId(edge.key) });
}

function getNextItem<Item>(items: Item[], current: Item | undefined): Item | undefined {
  return items[(items.indexOf(current as Item) + 1) % items.length];
}
