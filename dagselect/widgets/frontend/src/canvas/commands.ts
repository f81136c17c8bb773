// The commands for the current selection, which both the buttons and the keys run.

import {
  type EdgeKey,
  type EdgeType,
  getEdgeId,
  type GraphEdge,
  type GraphNode,
  type Role,
} from "../scene";
import { type CanvasContext, startNewNode, startRename } from "./context";

export interface Command {
  label: string;
  keys: string[];
  tooltip: string;
  isPressed?: boolean;
  run(shiftKey: boolean): void;
}

const DELETE_KEYS = ["Delete", "Backspace"];
const ROLE_COMMANDS: [role: Role, label: string, key: string, tooltip: string][] = [
  ["treatment", "Treatment", "t", "The cause under study. Hold Shift to mark several"],
  ["outcome", "Outcome", "o", "The effect under study. Hold Shift to mark several"],
  ["latent", "Latent", "l", "Not measured, so it cannot be controlled for"],
  ["selected", "Selected", "s", "Determines who is in the sample, so it is always conditioned on"],
];

export function getSelectionCommands(canvas: CanvasContext): Command[] {
  const { isEditing, selectedEdge, selectedNodes } = canvas;
  if (isEditing && selectedEdge) return getEdgeCommands(canvas, selectedEdge);
  if (!selectedNodes.length) return [];
  const clusterCommands =
    selectedNodes.length > 1 ? [] : getCollapseCommands(canvas, selectedNodes[0]);
  return isEditing ? [...getNodeCommands(canvas), ...clusterCommands] : clusterCommands;
}

export function getGraphCommands(canvas: CanvasContext): Command[] {
  if (!canvas.isEditing) return [];
  return [
    {
      label: "+ Variable",
      keys: ["n"],
      tooltip: "Add a variable",
      run: () => startNewNode(canvas, canvas.viewport.center),
    },
    {
      label: "Lay out",
      keys: ["g"],
      tooltip: "Arrange the graph automatically",
      run: () => canvas.sendRequest("reset_layout"),
    },
  ];
}

function getCollapseCommands({ sendRequest }: CanvasContext, node: GraphNode): Command[] {
  const isCollapsed = node.members.length > 0;
  const cluster = isCollapsed ? node.name : node.cluster;
  if (!cluster) return [];
  return [
    {
      label: isCollapsed ? "Expand" : "Collapse",
      keys: ["c"],
      tooltip: isCollapsed ? "Draw each of its variables" : `Draw ${cluster} as one box`,
      run: () => sendRequest("set_collapsed", { cluster, is_collapsed: !isCollapsed }),
    },
  ];
}

/** Returns the command that names the selection: Group, Ungroup or Rename. */
function getNamingCommands(canvas: CanvasContext): Command[] {
  const { sendRequest, selectedNodes } = canvas;
  const [node] = selectedNodes;
  if (selectedNodes.length > 1) {
    const commit = (group: string) => {
      if (group)
        sendRequest("group_nodes", { group, names: selectedNodes.map(({ name }) => name) });
      return { nodeName: group };
    };
    const textEntry = { position: node, label: "Name of the group", commit };
    const tooltip = "Draw them as one box. Within a group, any relation is possible";
    const run = () => canvas.setInteraction({ ...canvas.interaction, textEntry });
    return [{ label: "Group…", keys: ["k"], tooltip, run }];
  }
  if (node.is_group) {
    const run = () => sendRequest("group_nodes", { group: node.name, names: [] });
    return [{ label: "Ungroup", keys: ["k"], tooltip: "Dissolve the group", run }];
  }
  if (node.members.length) return [];
  const run = () => startRename(canvas, node);
  return [{ label: "Rename", keys: ["F2", "r"], tooltip: "Rename the variable", run }];
}

function getNodeCommands(canvas: CanvasContext): Command[] {
  const { sendRequest, setInteraction, interaction, selectedNodes } = canvas;
  const names = selectedNodes.map((node) => node.name);
  const startEdge = (type: EdgeType) =>
    setInteraction({ nodeName: interaction.nodeName, pendingEdge: { sources: names, type } });
  return [
    ...ROLE_COMMANDS.map(([role, label, key, tooltip]) => ({
      label,
      keys: [key],
      tooltip,
      isPressed: selectedNodes.every((node) => node.roles.includes(role)),
      run: (shiftKey: boolean) => sendRequest("toggle_role", { names, role, exclusive: !shiftKey }),
    })),
    {
      label: "Arrow to…",
      keys: ["a"],
      tooltip: "Draw an arrow to an effect",
      run: () => startEdge("->"),
    },
    {
      label: "↔ to…",
      keys: ["b"],
      tooltip: "Draw an unobserved common cause",
      run: () => startEdge("<->"),
    },
    ...getNamingCommands(canvas),
    {
      label: "Delete",
      keys: DELETE_KEYS,
      tooltip: "Delete the selection",
      run: () => sendRequest("remove_nodes", { names }),
    },
  ];
}

function getEdgeCommands(canvas: CanvasContext, { key, justification }: GraphEdge): Command[] {
  const [source, type, target] = key;
  const replaceEdge = (replacement: EdgeKey) => {
    canvas.sendRequest("replace_edge", { edge: key, replacement });
    canvas.setInteraction({
      nodeName: canvas.interaction.nodeName,
      edgeId: getEdgeId(replacement),
    });
  };
  const createCommand = (label: string, shortcut: string, tooltip: string, edge: EdgeKey) => ({
    label,
    keys: [shortcut],
    tooltip,
    run: () => replaceEdge(edge),
  });
  const forward: EdgeKey = [source, "->", target];
  const backward: EdgeKey = [target, "->", source];
  const commandsByType: Record<string, Command[]> = {
    "->": [
      createCommand("Reverse", "r", "Reverse the arrow", backward),
      createCommand("Make ↔", "b", "Make it an unobserved common cause", [source, "<->", target]),
      createCommand("Unknown direction", "u", "Either may cause the other", [source, "--", target]),
    ],
    "<->": [createCommand("Make →", "b", "Replace the edge with an arrow", forward)],
  };
  const orientCommands = [
    createCommand(`${source} → ${target}`, "a", "Give the edge this direction", forward),
    createCommand(`${target} → ${source}`, "r", "Give the edge this direction", backward),
  ];
  const textEntry = {
    position: canvas.viewport.center,
    label: "Justification",
    value: justification,
    commit(text: string) {
      canvas.sendRequest("justify_edge", { edge: key, justification: text });
      return canvas.interaction;
    },
  };
  return [
    ...(commandsByType[type] ?? orientCommands),
    {
      label: "Justify…",
      keys: ["j"],
      tooltip: "Record why the graph has this edge",
      run: () => canvas.setInteraction({ ...canvas.interaction, textEntry }),
    },
    {
      label: "Delete",
      keys: DELETE_KEYS,
      tooltip: "Delete the edge",
      run: () => canvas.sendRequest("remove_edge", { edge: key }),
    },
  ];
}
