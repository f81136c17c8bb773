// Icons are strokes on a 16 by 16 grid, so that they depend on no font.

const ICON_PATHS = {
  check: "M4 8.5l2.8 2.8L12 5.2",
  cross: "M5 5l6 6M11 5l-6 6",
  alert: "M8 4.6v4.2M8 11.6v.1",
  up: "M8 12V4.5M4.8 7.5L8 4.3l3.2 3.2",
  down: "M8 4v7.5M4.8 8.5L8 11.7l3.2-3.2",
  dash: "M5 8h6",
  question: "M6 6.2a2 2 0 1 1 3 1.7c-.7.4-1 .7-1 1.4M8 11.8v.1",
  undo: "M5.5 3L2.5 6l3 3M2.5 6h7a3.5 3.5 0 0 1 0 7H7",
  redo: "M10.5 3l3 3-3 3M13.5 6h-7a3.5 3.5 0 0 0 0 7H9",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M2.5 5.5v-3h3M10.5 2.5h3v3M13.5 10.5v3h-3M5.5 13.5h-3v-3M6.5 6.5h3v3h-3z",
  expand: "M9.5 2.5h4v4M13.5 2.5L9 7M6.5 13.5h-4v-4M2.5 13.5L7 9",
  slash: "M3.5 12.5l9-9M4.5 8a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
  arrow: "M4 8h8M9 5l3 3-3 3",
};
export type IconName = keyof typeof ICON_PATHS;

export const IconPath = ({ name }: { name: IconName }) => (
  <path class="ds-stroke" d={ICON_PATHS[name]} />
);

export const Icon = ({ name }: { name: IconName }) => (
  <svg class="ds-icon" viewBox="0 0 16 16" aria-hidden="true">
    <IconPath name={name} />
  </svg>
);

const CIRCLE = "M0 8a8 8 0 1 0 16 0A8 8 0 1 0 0 8";
const OCTAGON = "M4.7 0h6.6L16 4.7v6.6L11.3 16H4.7L0 11.3V4.7z";
const TRIANGLE = "M8 -1.5L17 15H-1z";

/** Each verdict differs from the others in its icon as well as its color. */
export const VERDICT_SYMBOLS: Record<string, [shape: string, icon: IconName]> = {
  good: [CIRCLE, "check"],
  bad: [OCTAGON, "cross"],
  risky: [TRIANGLE, "alert"],
  "improves precision": [CIRCLE, "up"],
  neutral: [CIRCLE, "dash"],
  "costs precision": [CIRCLE, "down"],
  unobserved: [CIRCLE, "question"],
};

export const VERDICT_BY_SEVERITY = {
  good: "good",
  bad: "bad",
  warning: "risky",
  note: "unobserved",
  plain: "neutral",
};

export function VerdictSymbol({ verdict }: { verdict: string }) {
  const [shape, icon] = VERDICT_SYMBOLS[verdict];
  return (
    <g class="ds-verdict-symbol" data-verdict={verdict}>
      <path d={shape} />
      <IconPath name={icon} />
    </g>
  );
}

export const Badge = ({ verdict }: { verdict: string }) => (
  <svg class="ds-icon" viewBox="-1 -1 18 18" aria-hidden="true">
    <VerdictSymbol verdict={verdict} />
  </svg>
);

export const NoColumnSymbol = () => (
  <g class="ds-no-column">
    <rect width="16" height="16" rx="3" />
    <IconPath name="slash" />
  </g>
);
