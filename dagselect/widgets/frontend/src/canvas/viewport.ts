// Zoom and pan. The viewport fits the graph until the user moves it or starts to edit.

import type { RefObject } from "preact";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import type { GraphContent, Point } from "../scene";

export interface Transform extends Point {
  zoom: number;
}

export type Viewport = ReturnType<typeof useViewport>;

export const ZOOM_STEP = 1.25;
const MARGIN = 10;
/** The height of the buttons that overlay the bottom of the canvas. */
const BUTTON_ROW_HEIGHT = 22;
const MIN_FIT_ZOOM = 0.02;
const MAX_FIT_ZOOM = 1.2;
const MIN_HEIGHT = 340;
const MAX_HEIGHT = 680;
/** The height of the notebook's bars and of the widget's, which share the window with the canvas. */
const RESERVED_HEIGHT = 270;

const clamp = (value: number, low: number, high: number) => Math.min(high, Math.max(low, value));

export function useViewport(container: RefObject<HTMLElement | null>, graph: GraphContent) {
  const [size, setSize] = useState({ x: 0, y: 0 });
  const [manual, setManual] = useState<(Transform & { layoutVersion: number }) | null>(null);
  const [left, top, width, height] = graph.bounds;

  useLayoutEffect(() => {
    const element = container.current!;
    const updateSize = () => setSize({ x: element.clientWidth, y: element.clientHeight });
    const observer = new ResizeObserver(updateSize);
    observer.observe(element);
    updateSize();
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => setManual(null), [size.x]);

  const widthZoom = clamp((size.x - 2 * MARGIN) / width, MIN_FIT_ZOOM, MAX_FIT_ZOOM);
  const freeHeight = size.y - BUTTON_ROW_HEIGHT;
  const fitZoom = clamp((freeHeight - MARGIN) / height, MIN_FIT_ZOOM, widthZoom);
  const screenCenter = { x: size.x / 2, y: freeHeight / 2 };
  const maxHeight = clamp(window.innerHeight - RESERVED_HEIGHT, MIN_HEIGHT, MAX_HEIGHT);
  const fitted = {
    x: screenCenter.x - fitZoom * (left + width / 2),
    y: screenCenter.y - fitZoom * (top + height / 2),
    zoom: fitZoom,
  };
  const transform: Transform = manual?.layoutVersion === graph.layout_version ? manual : fitted;
  const setTransform = (next: Transform) =>
    setManual({ ...next, layoutVersion: graph.layout_version });
  const toScreen = (point: Point) => ({
    x: transform.x + point.x * transform.zoom,
    y: transform.y + point.y * transform.zoom,
  });
  const toGraph = (point: Point) => ({
    x: (point.x - transform.x) / transform.zoom,
    y: (point.y - transform.y) / transform.zoom,
  });

  return {
    transform,
    setTransform,
    toScreen,
    toGraph,
    center: toGraph(screenCenter),
    preferredHeight: useMemo(
      () =>
        Math.round(clamp(height * widthZoom + MARGIN + BUTTON_ROW_HEIGHT, MIN_HEIGHT, maxHeight)),
      [size.x, graph.layout_version],
    ),
    fitGraph: () => setManual(null),
    /** Returns the pointer's position relative to the container's top left corner. */
    getPointerPosition(event: MouseEvent): Point {
      const bounds = container.current!.getBoundingClientRect();
      return { x: event.clientX - bounds.left, y: event.clientY - bounds.top };
    },
    zoomBy(factor: number, origin: Point = screenCenter) {
      const zoom = clamp(transform.zoom * factor, Math.min(0.1, fitZoom), 4);
      const anchor = toGraph(origin);
      setTransform({ x: origin.x - anchor.x * zoom, y: origin.y - anchor.y * zoom, zoom });
    },
    scrollIntoView(point: Point) {
      const { x, y } = toScreen(point);
      const dx = clamp(x, MARGIN, size.x - MARGIN) - x;
      const dy = clamp(y, MARGIN, size.y - MARGIN) - y;
      if (dx || dy)
        setTransform({ ...transform, x: transform.x + 2 * dx, y: transform.y + 2 * dy });
    },
  };
}
