data {
  int X_rows, X_columns;
  matrix[X_rows, X_columns] X;
  vector[X_rows] y;
}
parameters {
  vector[X_columns] b;
  real Intercept;
  real<lower=0> sigma;
}
model {
  b ~ std_normal();
  Intercept ~ student_t(3, 8, 10);
  sigma ~ student_t(3, 0, 10);
  y ~ normal_id_glm(X, Intercept, b, sigma);
}
