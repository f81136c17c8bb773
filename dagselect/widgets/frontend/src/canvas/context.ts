// The state and the operations that a canvas's pointer handlers, keys and buttons share.

import type { SendRequest } from "../connection";
import type { EdgeType, GraphContent, GraphEdge, GraphNode, Point } from "../scene";
import type { Viewport } from "./viewport";

/** The selection and the gesture in progress. Python never receives it. */
export interface Interaction {
  nodeName?: string;
  /** Other selected nodes. Commands apply to them and to `nodeName`. */
  markedNames?: string[];
  edgeId?: string;
  /** Edges that are being drawn, and the position of their free end. */
  pendingEdge?: { sources: string[]; type: EdgeType; end?: Point };
  /** The new position of each node that is being moved. */
  drag?: { positions: Map<string, Point>; isDropped: boolean };
  /** Two opposite corners of a selection rectangle. */
  marquee?: [Point, Point];
  textEntry?: TextEntry;
}

/** Text that is being typed over the canvas: a name or a justification. */
export interface TextEntry {
  position: Point;
  label: string;
  value?: string;
  commit(text: string): Interaction;
}

export interface CanvasContext {
  graph: GraphContent;
  isEditing: boolean;
  viewport: Viewport;
  interaction: Interaction;
  /** The selection, if it is still in the graph. */
  selectedNode?: GraphNode;
  selectedNodes: GraphNode[];
  selectedEdge?: GraphEdge;
  setInteraction(interaction: Interaction): void;
  sendRequest: SendRequest;
}

const HIT_MARGIN = 3;

export function findNodeAt({ graph }: CanvasContext, point: Point): GraphNode | undefined {
  return graph.nodes.findLast(
    (node) =>
      Math.abs(point.x - node.x) <= node.width / 2 + HIT_MARGIN &&
      Math.abs(point.y - node.y) <= node.height / 2 + HIT_MARGIN,
  );
}

/** Ends the pending edge at `target`, or without one at a new node at `position`. */
export function finishEdge(
  canvas: CanvasContext,
  target: GraphNode | undefined,
  position: Point,
): void {
  const { pendingEdge } = canvas.interaction;
  if (!target) return startNewNode(canvas, position, pendingEdge);
  const sources = pendingEdge!.sources.filter((source) => source !== target.name);
  const edges = sources.map((source) => [source, pendingEdge!.type, target.name]);
  if (edges.length) canvas.sendRequest("add_edges", { edges });
  canvas.setInteraction({ nodeName: target.name });
}

/** Asks for the name of a new node at `position`, to which `pendingEdge` points. */
export function startNewNode(
  canvas: CanvasContext,
  position: Point,
  pendingEdge?: Interaction["pendingEdge"],
): void {
  const commit = (name: string) => {
    const edges = pendingEdge?.sources.map((source) => [source, pendingEdge.type, name]);
    if (name) canvas.sendRequest("add_node", { name, x: position.x, y: position.y, edges });
    return { nodeName: name };
  };
  canvas.setInteraction({ textEntry: { position, label: "Name of the variable", commit } });
}

export function startRename(canvas: CanvasContext, node: GraphNode): void {
  const commit = (name: string) => {
    if (name && name !== node.name)
      canvas.sendRequest("rename_node", { old: node.name, new: name });
    return { nodeName: name || node.name };
  };
  const textEntry = { position: node, label: "Name of the variable", value: node.name, commit };
  canvas.setInteraction({ nodeName: node.name, textEntry });
}

/** Replaces the selection by `names`, of which the last has the keyboard focus. */
export const selectNames = ({ setInteraction }: CanvasContext, names: string[]) =>
  setInteraction({ nodeName: names.at(-1), markedNames: names });

export function toggleSelection(canvas: CanvasContext, { name }: GraphNode): void {
  const names = canvas.selectedNodes.map((node) => node.name);
  const remaining = names.filter((selected) => selected !== name);
  selectNames(canvas, names.includes(name) ? remaining : [...names, name]);
}

/** Handles a click or Enter on a node. */
export function activateNode(canvas: CanvasContext, node: GraphNode): void {
  if (canvas.interaction.pendingEdge) return finishEdge(canvas, node, node);
  canvas.setInteraction({ nodeName: node.name });
  if (!canvas.isEditing) canvas.sendRequest("toggle_control", { name: node.name });
}

export function moveNodes(canvas: CanvasContext, positions: Map<string, Point>): void {
  const entries = [...positions].map(([name, { x, y }]) => [name, [x, y]]);
  canvas.sendRequest("move_nodes", { positions: Object.fromEntries(entries) });
  canvas.setInteraction({ ...canvas.interaction, drag: { positions, isDropped: true } });
}
