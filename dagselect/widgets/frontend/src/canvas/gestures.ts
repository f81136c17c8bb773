// Pointer gestures. A press is a click until it moves past `DRAG_THRESHOLD`, and then a drag.

import { useRef } from "preact/hooks";
import type { GraphNode, Point } from "../scene";
import {
  activateNode,
  type CanvasContext,
  findNodeAt,
  finishEdge,
  moveNodes,
  selectNames,
  startNewNode,
  startRename,
  toggleSelection,
} from "./context";
import type { Transform } from "./viewport";

interface Press {
  start: Point;
  transform: Transform;
  node?: GraphNode;
  edgeId?: string;
  drawsEdge: boolean;
  extendsSelection: boolean;
  isDrag: boolean;
}

const DRAG_THRESHOLD = 4;
const MAX_WHEEL_DELTA = 40;

/** Focuses `element` without scrolling, and without a focus ring until a key is pressed. */
export const focusWithoutRing = (element: SVGElement) =>
  element.focus({ preventScroll: true, focusVisible: false } as FocusOptions);

export function useGestures(canvas: CanvasContext) {
  const currentPress = useRef<Press | null>(null);
  const { viewport, interaction, isEditing, setInteraction } = canvas;
  const getGraphPosition = (event: MouseEvent) =>
    viewport.toGraph(viewport.getPointerPosition(event));

  /** Returns the selection if it includes `node`, and otherwise only `node`. */
  const getAffectedNodes = ({ name }: GraphNode) =>
    isEditing && canvas.selectedNodes.some((node) => node.name === name)
      ? canvas.selectedNodes
      : canvas.graph.nodes.filter((node) => node.name === name);
  const getAffectedNames = (node: GraphNode) => getAffectedNodes(node).map(({ name }) => name);

  function getDropPositions({ node, start }: Press, event: MouseEvent): Map<string, Point> {
    const [origin, current] = [viewport.toGraph(start), getGraphPosition(event)];
    const [dx, dy] = [current.x - origin.x, current.y - origin.y];
    return new Map(
      getAffectedNodes(node!).map(({ name, x, y }) => [name, { x: x + dx, y: y + dy }]),
    );
  }

  function selectWithin([a, b]: [Point, Point]) {
    const isBetween = (value: number, first: number, second: number) =>
      (value - first) * (value - second) <= 0;
    const nodes = canvas.graph.nodes.filter(
      ({ x, y }) => isBetween(x, a.x, b.x) && isBetween(y, a.y, b.y),
    );
    const names = nodes.map(({ name }) => name);
    selectNames(canvas, names);
  }

  function handleDrag(press: Press, event: PointerEvent) {
    const { node, transform, start } = press;
    if (!node && (press.drawsEdge || press.extendsSelection)) {
      setInteraction({ marquee: [viewport.toGraph(start), getGraphPosition(event)] });
    } else if (!node) {
      const { x, y } = viewport.getPointerPosition(event);
      viewport.setTransform({
        ...transform,
        x: transform.x + x - start.x,
        y: transform.y + y - start.y,
      });
    } else {
      const sources = getAffectedNames(node);
      const selection = { nodeName: node.name, markedNames: sources.length > 1 ? sources : [] };
      if (press.drawsEdge) {
        const type = event.altKey ? "<->" : "->";
        setInteraction({
          ...selection,
          pendingEdge: { sources, type, end: getGraphPosition(event) },
        });
      } else {
        const drag = { positions: getDropPositions(press, event), isDropped: false };
        setInteraction({ ...selection, drag });
      }
    }
  }

  function handleClick({ node, edgeId, drawsEdge, extendsSelection }: Press, position: Point) {
    if (interaction.pendingEdge) {
      finishEdge(canvas, node, position);
    } else if (node && extendsSelection) {
      toggleSelection(canvas, node);
    } else if (node && drawsEdge) {
      const sources = getAffectedNames(node);
      setInteraction({ nodeName: node.name, pendingEdge: { sources, type: "->" } });
    } else if (node) {
      activateNode(canvas, node);
    } else {
      setInteraction(isEditing ? { edgeId } : {});
    }
  }

  return {
    onPointerDown(event: PointerEvent) {
      if (event.button !== 0) return;
      const [svg, target] = [event.currentTarget as SVGElement, event.target as Element];
      const name = target.closest("[data-node]")?.getAttribute("data-node");
      // Otherwise the notebook also handles the event, and Shift selects cells.
      event.preventDefault();
      focusWithoutRing(svg);
      svg.setPointerCapture(event.pointerId);
      currentPress.current = {
        start: viewport.getPointerPosition(event),
        transform: viewport.transform,
        node: canvas.graph.nodes.find((node) => node.name === name),
        edgeId: target.closest("[data-edge-id]")?.getAttribute("data-edge-id") ?? undefined,
        drawsEdge: isEditing && (!!target.closest(".ds-handle") || event.shiftKey || event.altKey),
        extendsSelection: isEditing && (event.ctrlKey || event.metaKey),
        isDrag: false,
      };
    },
    onPointerMove(event: PointerEvent) {
      const press = currentPress.current;
      if (press) {
        const { x, y } = viewport.getPointerPosition(event);
        press.isDrag ||= Math.hypot(x - press.start.x, y - press.start.y) > DRAG_THRESHOLD;
        if (press.isDrag) handleDrag(press, event);
      } else if (interaction.pendingEdge) {
        const pendingEdge = { ...interaction.pendingEdge, end: getGraphPosition(event) };
        setInteraction({ ...interaction, pendingEdge });
      }
    },
    onPointerUp(event: PointerEvent) {
      const [press, position] = [currentPress.current, getGraphPosition(event)];
      currentPress.current = null;
      if (!press) return;
      if (!press.isDrag) {
        handleClick(press, position);
      } else if (interaction.marquee) {
        selectWithin([interaction.marquee[0], position]);
      } else if (press.node && !press.drawsEdge) {
        moveNodes(canvas, getDropPositions(press, event));
      } else if (press.node && interaction.pendingEdge) {
        finishEdge(canvas, findNodeAt(canvas, position), position);
      }
    },
    onPointerCancel() {
      currentPress.current = null;
      setInteraction({});
    },
    onDblClick(event: MouseEvent) {
      if (!isEditing || canvas.selectedEdge || event.ctrlKey || event.metaKey) return;
      const position = getGraphPosition(event);
      const node = findNodeAt(canvas, position);
      if (!node) startNewNode(canvas, position);
      else if (!node.members.length) startRename(canvas, node);
      else canvas.sendRequest("set_collapsed", { cluster: node.name, is_collapsed: false });
    },
    // Without a modifier the wheel scrolls the notebook. A pinch is a wheel event with Ctrl.
    onWheel(event: WheelEvent) {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const delta = Math.max(-MAX_WHEEL_DELTA, Math.min(MAX_WHEEL_DELTA, event.deltaY));
      viewport.zoomBy(Math.exp(-delta / 180), viewport.getPointerPosition(event));
    },
  };
}
