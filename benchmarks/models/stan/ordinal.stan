data {
  int X_rows, X_columns;
  matrix[X_rows, X_columns] X;
  array[X_rows] int y;
}
transformed data {
  array[X_rows] int y_from_one;
  for (n in 1:X_rows) {
    y_from_one[n] = y[n] + 1;
  }
}
parameters {
  vector[X_columns] beta;
  ordered[max(y)] cutpoints;
}
model {
  beta ~ normal(0, 2.5);
  cutpoints ~ normal(0, 5);
  y_from_one ~ ordered_logistic_glm(X, beta, cutpoints);
}
