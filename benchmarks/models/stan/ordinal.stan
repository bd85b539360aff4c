data {
  int X_rows, X_columns;
  matrix[X_rows, X_columns] X;
  array[X_rows] int y;
}
transformed data {
  array[X_rows] int below, above;
  for (n in 1:X_rows) {
    below[n] = y[n] + 1;
    above[n] = y[n] + 2;
  }
}
parameters {
  vector[X_columns] beta;
  ordered[max(y)] cutpoints;
}
model {
  // Over twice as fast as ordered_logistic_glm.
  vector[max(y) + 2] edges = append_row(-1e3, append_row(cutpoints, 1e3));
  vector[X_rows] eta = X * beta;
  beta ~ normal(0, 2.5);
  cutpoints ~ normal(0, 5);
  target += sum(log(inv_logit(edges[above] - eta) - inv_logit(edges[below] - eta)));
}
