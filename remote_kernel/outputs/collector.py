"""Keeps outputs as a front end would: streams joined, displays updated, clears obeyed."""

from ..console import Output


class Collector:
    def __init__(self, displays: dict[str, list[Output]] | None = None) -> None:
        """Collectors that share `displays` can update one another's outputs, as cells can."""
        self.outputs: list[Output] = []
        self._displays = {} if displays is None else displays
        self._clear_next = False

    def add(self, output: Output) -> None:
        kind, output = output["output_type"], dict(output)
        identity = output.pop("transient", {}).get("display_id")
        if kind == "clear_output":
            self._clear_next = output["wait"]
            self.outputs = self.outputs if output["wait"] else []
            return
        for earlier in self._displays.get(identity, ()):
            earlier.update(data=output["data"], metadata=output["metadata"])
        if kind == "update_display_data":
            return
        if self._clear_next:
            self.outputs, self._clear_next = [], False
        if kind == "stream" and self.outputs and self.outputs[-1].get("name") == output["name"]:
            self.outputs[-1]["text"] += output["text"]
            return
        self.outputs.append(output)
        if identity:
            self._displays.setdefault(identity, []).append(output)
