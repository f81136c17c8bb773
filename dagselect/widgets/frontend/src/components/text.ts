const ARROW_SYMBOLS: Record<string, string> = { "->": "→", "<-": "←", "<->": "↔" };

/** Replaces ASCII arrows by Unicode arrows, with a no-break space before each. */
export const formatArrows = (text: string): string =>
  text.replace(/ (<->|->|<-) /g, (_, arrow) => `\u00a0${ARROW_SYMBOLS[arrow]} `);
