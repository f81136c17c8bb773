/*! The widgets of dagselect, built from ../frontend. Includes Preact: see preact-license.txt. */

import { render } from "preact";
import { App } from "./App";
import type { Model } from "./connection";
import "./styles/frame.css";
import "./styles/canvas.css";
import "./styles/panels.css";
import "./styles/plots.css";

export default {
  render({ model, el }: { model: Model; el: HTMLElement }) {
    el.style.width = "100%";
    render(<App model={model} />, el);
    return () => render(null, el);
  },
};
