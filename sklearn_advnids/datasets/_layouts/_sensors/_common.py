"""A table of the common features themselves, as ``read_flows`` gives them."""

from sklearn_advnids.datasets._layouts._layout import COMMON, Sensor

LAYOUT = Sensor(
    name="common features",
    features=COMMON,
    helpers=("source_port",),
    columns={"id": "id", "label": ("label", "target")},
)
