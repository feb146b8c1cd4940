"""CatBoost at its defaults, or scikit-learn's linear model: tables_fit.py PEER FIT.csv NEW.csv OUT.csv TASK"""

import sys
import time

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

peer, fit_path, new_path, out, task = sys.argv[1:]
of_classes = task == "classification"
fit, new = (pd.read_csv(path, dtype={"target": str if of_classes else float}) for path in (fit_path, new_path))
y = fit.pop("target")
numbers = list(fit.select_dtypes("number"))
categories = [name for name in fit if name not in numbers]
fit, new = (table[list(fit)].fillna(dict.fromkeys(categories, "")) for table in (fit, new))
if peer == "catboost":
    from catboost import CatBoostClassifier, CatBoostRegressor

    # With many classes and many categories it otherwise takes many minutes.
    quicker = {"one_hot_max_size": 10} if of_classes and y.nunique() > 10 and categories else {}
    kind = CatBoostClassifier if of_classes else CatBoostRegressor
    model = kind(cat_features=categories, verbose=False, allow_writing_files=False, **quicker)
else:
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), categories),
    )
    model = make_pipeline(columns, LogisticRegression(max_iter=1000) if of_classes else Ridge())
began = time.process_time()
model.fit(fit, y)
print("RESULT", time.process_time() - began)
answers = pd.DataFrame({"predicted": model.predict(new).ravel()})
if of_classes:
    answers = answers.join(pd.DataFrame(model.predict_proba(new), columns=model.classes_).add_prefix("p_"))
answers.to_csv(out, index=False)
