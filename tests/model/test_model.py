"""Values that a `Model` derives from its classes."""

import pytest

from service.model.importing import build_model_from_theta


@pytest.mark.parametrize(
    ("classes", "expected_type", "expected_labels"),
    [
        ([False, True], bool, [False, True]),
        ([0, 2**63 - 1], int, [0, 2**63 - 1]),
        ([1, 2.5], float, [1.0, 2.5]),
        (["no", "yes"], str, ["no", "yes"]),
        ([1, "other"], str, ["1", "other"]),
        ([True, 2], str, ["true", "2"]),
        ([0, 2**63], str, ["0", str(2**63)]),
        ([0.5, 2**63], str, ["0.5", str(2**63)]),
    ],
)
def test_label_type_represents_every_class(classes, expected_type, expected_labels):
    model = build_model_from_theta(
        features=["x"],
        theta=[0, 1],
        classes=classes,
        polynomial_degree=1,
        multiclass="one_vs_all",
        threshold=0.5,
        target=None,
    )
    labels = model.label_array.tolist()
    assert model.label_type is expected_type
    assert labels == expected_labels
    assert set(map(type, labels)) == {expected_type}
