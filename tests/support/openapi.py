"""The committed OpenAPI document."""

import yaml

from tests.support.tables import ROOT

TEXT = (ROOT / "openapi.yaml").read_text()
DOCUMENT = yaml.safe_load(TEXT)
OPERATIONS = {
    (method, path): operation
    for path, path_item in DOCUMENT["paths"].items()
    for method, operation in path_item.items()
    if method != "parameters"
}
