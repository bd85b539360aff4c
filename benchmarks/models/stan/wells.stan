data {
  int X_rows, X_columns;
  matrix[X_rows, X_columns] X;
  array[X_rows] int switched;
}
parameters {
  real alpha;
  vector[X_columns] beta;
}
model {
  switched ~ bernoulli_logit_glm(X, alpha, beta);
}
