// Requests reach Python in order, and each scene reports the last request that was handled.

import { useEffect, useMemo, useState } from "preact/hooks";
import { downloadSvg } from "./export";
import type { Scene } from "./scene";

export interface Model {
  get(name: "scene"): Scene;
  set(name: "_rendered_revision", revision: number): void;
  save_changes(): void;
  send(content: object): void;
  on(event: string, listener: (message: any) => void): void;
  off(event: string, listener: (message: any) => void): void;
}

export type SendRequest = (action: string, parameters?: object) => void;

export interface Connection {
  scene: Scene;
  sendRequest: SendRequest;
  /** A request has no response yet. */
  isPending: boolean;
  /** A request has had no response for `RESPONSE_TIMEOUT_MS`, so the kernel may be dead. */
  hasTimedOut: boolean;
}

const RESPONSE_TIMEOUT_MS = 5000;
const MIN_POLL_INTERVAL_MS = 40;
const MAX_POLL_INTERVAL_MS = 500;
const SNAPSHOT_DEBOUNCE_MS = 800;

export function useConnection(model: Model): Connection {
  const session = useMemo(
    () => ({ viewId: Math.random().toString(36).slice(2), requestCount: 0, pollCount: 0 }),
    [],
  );
  const [scene, setScene] = useState(model.get("scene"));
  const [lastSentId, setLastSentId] = useState(0);
  const [hasTimedOut, setTimedOut] = useState(false);
  const lastHandledId = scene.last_request_ids[session.viewId] ?? 0;
  const isPending = lastHandledId < lastSentId;

  const sendMessage = (content: object) => {
    try {
      model.send({ view_id: session.viewId, ...content });
    } catch {
      setTimedOut(true);
    }
  };
  const sendRequest: SendRequest = (action, parameters = {}) => {
    session.pollCount = action === "poll" ? session.pollCount + 1 : 0;
    sendMessage({ action, parameters, request_id: ++session.requestCount });
    setLastSentId(session.requestCount);
  };

  useEffect(() => {
    const updateScene = () => setScene(model.get("scene"));
    const receiveSvg = (message: { view_id: string; svg: string }) => {
      if (message.view_id === session.viewId) downloadSvg("graph.svg", message.svg);
    };
    const listeners = Object.entries({
      "change:scene": updateScene,
      "msg:custom": receiveSvg,
      // Jupyter signals that the kernel may have died. Only a request can confirm it.
      comm_live_update: () => sendRequest("poll"),
    });
    listeners.forEach(([event, listener]) => model.on(event, listener));
    updateScene();
    return () => listeners.forEach(([event, listener]) => model.off(event, listener));
  }, [model]);

  useEffect(() => {
    setTimedOut(false);
    return isPending ? scheduleCallback(RESPONSE_TIMEOUT_MS, () => setTimedOut(true)) : undefined;
  }, [isPending, lastHandledId]);

  // marimo reruns the cells that read a widget only when the browser sets a trait.
  useEffect(() => {
    if (!session.requestCount) return;
    model.set("_rendered_revision", scene.revision);
    model.save_changes();
  }, [scene.code]);

  // Slow results are polled, since not every notebook lets a background thread send messages.
  useEffect(() => {
    if (isPending) return;
    if (!scene.running) {
      return scheduleCallback(SNAPSHOT_DEBOUNCE_MS, () =>
        sendMessage({ action: "update_snapshots" }),
      );
    }
    const interval = Math.min(MIN_POLL_INTERVAL_MS * (session.pollCount + 1), MAX_POLL_INTERVAL_MS);
    return scheduleCallback(interval, () => sendRequest("poll"));
  }, [scene, isPending]);

  return { scene, sendRequest, isPending, hasTimedOut };
}

/** Run `callback` after `delayMs`. Returns a function that cancels it. */
export function scheduleCallback(delayMs: number, callback: () => void): () => void {
  const timer = setTimeout(callback, delayMs);
  return () => clearTimeout(timer);
}
