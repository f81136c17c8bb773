import type { ComponentType } from "preact";
import type { SendRequest } from "../connection";
import type { SetHighlight } from "../highlight";
import type { Scene } from "../scene";

export interface PanelContext {
  scene: Scene;
  sendRequest: SendRequest;
  setHighlight: SetHighlight;
}

export interface PanelProps<Content> extends PanelContext {
  /** The result of the Python panel's `build_content`. */
  content: Content;
}

export interface PanelComponents<Content> {
  Body: ComponentType<PanelProps<Content>>;
  /** Controls beside the tabs, shown whenever the scene has this panel's content. */
  Toolbar?: ComponentType<PanelProps<Content>>;
}
