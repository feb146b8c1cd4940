"""AutoGluon's default fit: autogluon_fit.py FIT.csv FOLDER"""

import sys

import pandas as pd
from autogluon.tabular import TabularPredictor

TabularPredictor("target", path=sys.argv[2], verbosity=0).fit(pd.read_csv(sys.argv[1]))
