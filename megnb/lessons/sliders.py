"""A figure with sliders where someone can move them, and a still of it where nobody can."""

import html
from collections.abc import Callable
from typing import Any, NamedTuple

from IPython.display import display

from megnb import backends
from megnb.checking.progress import in_live_notebook
from megnb.lessons.photograph import despite_faults
from megnb.plots.canvas import ALARM, Plot


class Slider(NamedTuple):
    value: float
    min: float
    max: float
    step: float = 1


class Explorer:
    """`draw` takes each slider's value by name, and raises ValueError for impossible ones."""

    def __init__(self, draw: Callable[..., Plot], backend: str | None, **sliders: Slider) -> None:
        self._draw, self._backend, self._sliders = despite_faults(draw), backend, sliders

    def still(self, **values: float) -> Plot:
        """The figure, with any slider not named here where it starts."""
        starts = {name: slider.value for name, slider in self._sliders.items()}
        with backends.use(self._backend):
            return self._draw(**starts | values)

    def widget(self) -> Any:
        import ipywidgets  # only a live session pays for it

        controls = {
            name: (ipywidgets.IntSlider if slider.step == 1 else ipywidgets.FloatSlider)(
                description=name, continuous_update=False, **slider._asdict()
            )
            for name, slider in self._sliders.items()
        }
        message = ipywidgets.HTML()
        image = ipywidgets.Image(layout={"max_width": "100%", "align_self": "flex-start"})

        def redraw(_change: Any = None) -> None:
            try:
                plot = self.still(**{name: control.value for name, control in controls.items()})
            except ValueError as error:
                message.value = f'<b style="color: {ALARM}">{html.escape(str(error))}</b>'
                image.layout.visibility = "hidden"
            else:
                message.value, image.layout.visibility = "", "visible"
                _, image.value = plot.encode()

        for control in controls.values():
            control.observe(redraw, "value")
        redraw()
        panel = ipywidgets.Box(list(controls.values()), layout={"flex_flow": "row wrap"})
        return ipywidgets.VBox([panel, message, image])

    def _ipython_display_(self) -> None:
        data, metadata = self.still()._repr_mimebundle_()
        if in_live_notebook():
            # The still stays in the output, for readers of the saved notebook.
            data = self.widget()._repr_mimebundle_() | data
        display(data, metadata=metadata, raw=True)
