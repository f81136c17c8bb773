import { type FunctionComponent, h } from "preact";
import { useMemo } from "preact/hooks";

/** Skips rendering while the props are equal as JSON. Every scene consists of new objects. */
export const memoizeByValue =
  <Props extends object>(component: FunctionComponent<Props>): FunctionComponent<Props> =>
  (props) =>
    useMemo(() => h(component, props), [JSON.stringify(props)]);
