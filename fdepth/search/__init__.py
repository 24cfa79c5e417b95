"""Model selection, hyperparameter searches and the depth search. A search yields jobs, and never trains."""
