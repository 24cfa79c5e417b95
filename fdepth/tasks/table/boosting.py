"""The baseline on tables: scikit-learn's histogram gradient boosting, stopped early on the validation rows."""

from typing import Any

import numpy as np

from ...arrays import Predict
from ..base import Samples

DEFAULT_SETTINGS: dict[str, Any] = {"max_iter": 1000, "early_stopping": True, "random_state": 0}


def fit_regressor(train: Samples, val: Samples) -> tuple[str, Predict]:
    from sklearn.ensemble import HistGradientBoostingRegressor

    models = [
        HistGradientBoostingRegressor(**DEFAULT_SETTINGS).fit(train.x, y, X_val=val.x, y_val=val_y)
        for y, val_y in zip(train.y.T, val.y.T, strict=True)
    ]
    return "gradient boosting", lambda x: np.stack([model.predict(x) for model in models], axis=1)


def fit_classifier(train: Samples, val: Samples) -> tuple[str, Predict]:
    from sklearn.ensemble import HistGradientBoostingClassifier

    class_count, labels, val_labels = train.y.shape[1], train.y.argmax(axis=1), val.y.argmax(axis=1)
    seen = np.isin(val_labels, labels)
    if len(np.unique(labels)) < 2 or not seen.any():
        return "the commonest class", lambda x: np.broadcast_to(train.y.mean(axis=0), (len(x), class_count))
    # Without L2, a rare class gets extreme leaf values, and early stopping ends the fit after a few trees.
    settings = DEFAULT_SETTINGS | {"l2_regularization": 1.0}
    if class_count > 2:  # each iteration grows one tree per class, so use fewer iterations and larger trees
        settings |= {"max_iter": max(10, 420 // class_count), "learning_rate": 0.2, "max_leaf_nodes": 255}
    model = HistGradientBoostingClassifier(**settings).fit(train.x, labels, X_val=val.x[seen], y_val=val_labels[seen])
    return "gradient boosting", lambda x: np.eye(class_count, dtype=np.float32)[model.predict(x)]
