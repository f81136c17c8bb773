import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { IconButton } from "../components/controls";
import type { Connection } from "../connection";
import { EditError } from "../frame/Notices";
import type { Highlight } from "../highlight";
import { getEdgeId } from "../scene";
import { CommandBar, CommandButtons } from "./CommandBar";
import { getGraphCommands } from "./commands";
import type { CanvasContext, Interaction } from "./context";
import { focusWithoutRing, useGestures } from "./gestures";
import { Graph } from "./Graph";
import { handleKeyDown } from "./keys";
import { TextInput } from "./TextInput";
import { useViewport, ZOOM_STEP } from "./viewport";

interface Props extends Connection {
  isEditing: boolean;
  highlight: Highlight | null;
  toggleFullScreen(): void;
}

export function Canvas(props: Props) {
  const { scene, sendRequest, isPending, isEditing, highlight, toggleFullScreen } = props;
  const { graph } = scene.panels;
  const container = useRef<HTMLDivElement>(null);
  const svg = useRef<SVGSVGElement>(null);
  const idPrefix = useMemo(() => `ds${Math.random().toString(36).slice(2)}`, []);
  const viewport = useViewport(container, graph);
  const [interaction, setInteraction] = useState<Interaction>({});
  const { transform } = viewport;
  // At a low zoom, labels and lines are enlarged so that a large graph stays legible.
  const zoomCompensation = Math.min(2.5, Math.max(1, 0.8 / transform.zoom)).toFixed(1);

  const canvas: CanvasContext = {
    graph,
    isEditing,
    viewport,
    interaction,
    setInteraction,
    selectedNode: graph.nodes.find((node) => node.name === interaction.nodeName),
    selectedNodes: graph.nodes.filter(
      ({ name }) => name === interaction.nodeName || interaction.markedNames?.includes(name),
    ),
    selectedEdge: graph.edges.find((edge) => getEdgeId(edge.key) === interaction.edgeId),
    sendRequest(action, parameters) {
      // An edit freezes the transform, so that the graph does not move under the pointer.
      if (action === "reset_layout") viewport.fitGraph();
      else if (action !== "toggle_control") viewport.setTransform(transform);
      sendRequest(action, parameters);
    },
  };
  const gestureHandlers = useGestures(canvas);
  const restoreFocus = () => focusWithoutRing(svg.current!);
  const activeId = canvas.selectedNode && `${idPrefix}-${graph.nodes.indexOf(canvas.selectedNode)}`;

  useLayoutEffect(() => setInteraction({}), [isEditing]);
  useLayoutEffect(() => {
    if (!isPending && interaction.drag?.isDropped)
      setInteraction({ ...interaction, drag: undefined });
  }, [isPending, interaction]);

  return (
    <div class={`ds-canvas ${isEditing ? "ds-editing" : ""}`}>
      <CommandBar canvas={canvas} restoreFocus={restoreFocus} />
      <div
        ref={container}
        class="ds-viewport"
        style={{ minHeight: `${viewport.preferredHeight}px` }}
      >
        <svg
          ref={svg}
          class={`ds-drawing ${interaction.pendingEdge ? "ds-connecting" : ""}`}
          tabindex={0}
          role="listbox"
          aria-label="Causal graph. Arrow keys move between variables."
          aria-activedescendant={activeId}
          onKeyDown={(event) => handleKeyDown(canvas, event)}
          {...gestureHandlers}
        >
          <g
            class="ds-transform"
            transform={`translate(${transform.x} ${transform.y}) scale(${transform.zoom})`}
            style={{ "--ds-zoom-compensation": zoomCompensation }}
          >
            <Graph {...{ canvas, scene, highlight, idPrefix }} />
          </g>
        </svg>
        {isEditing && !graph.nodes.length && !interaction.textEntry && (
          <p class="ds-empty">Double-click anywhere to add the first variable.</p>
        )}
        {interaction.textEntry && (
          <TextInput
            {...{ canvas, restoreFocus }}
            suggestions={scene.unused_columns}
            listId={idPrefix}
          />
        )}
        <EditError scene={scene} />
        <div class="ds-tools">
          <CommandButtons commands={getGraphCommands(canvas)} restoreFocus={restoreFocus} />
        </div>
        <div class="ds-zoom">
          <IconButton
            icon="minus"
            label="Zoom out"
            onClick={() => viewport.zoomBy(1 / ZOOM_STEP)}
          />
          <IconButton icon="plus" label="Zoom in" onClick={() => viewport.zoomBy(ZOOM_STEP)} />
          <IconButton icon="fit" label="Fit the graph" onClick={viewport.fitGraph} />
          <IconButton icon="expand" label="Full screen" onClick={toggleFullScreen} />
        </div>
      </div>
    </div>
  );
}
