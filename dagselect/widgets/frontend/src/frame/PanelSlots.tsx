// The two locations of registered panels: a tab if Python gives a tab label, else the sidebar.

import { SegmentedControl } from "../components/controls";
import { PANELS } from "../panels/registry";
import type { PanelContext } from "../panels/types";

export function SidebarPanels({ mode, ...context }: PanelContext & { mode: string }) {
  const { panels, tabs } = context.scene;
  const tabKeys = tabs.map(([key]) => key);
  // The list of columns takes the whole sidebar.
  const keys = Object.keys(PANELS).filter(
    (key) =>
      key in panels && !tabKeys.includes(key) && (key === "columns") === (mode === "columns"),
  );
  return (
    <>
      {keys.map((key) => {
        const { Body } = PANELS[key];
        return <Body key={key} content={panels[key]} {...context} />;
      })}
    </>
  );
}

export function TabbedPanels(context: PanelContext) {
  const { panels, tabs, selected_tab: selectedKey } = context.scene;
  if (!selectedKey) return null;
  const { Body } = PANELS[selectedKey];
  return (
    <div class="ds-tabs">
      <div class="ds-toolbar">
        <SegmentedControl
          label="Panel"
          value={selectedKey}
          options={tabs}
          onChange={(key) => context.sendRequest("select_tab", { key })}
        />
        {tabs.map(([key]) => {
          const { Toolbar } = PANELS[key];
          return (
            Toolbar && key in panels && <Toolbar key={key} content={panels[key]} {...context} />
          );
        })}
      </div>
      <Body key={selectedKey} content={panels[selectedKey]} {...context} />
    </div>
  );
}
