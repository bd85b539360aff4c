data {
  int X_rows, X_columns;
  array[X_rows] int county_from_one;
  matrix[X_rows, X_columns] X;
  vector[X_rows] log_radon;
}
transformed data {
  int counties = max(county_from_one);
}
parameters {
  real mu_alpha;
  vector[X_columns] beta;
  real<lower=0> sigma_alpha;
  real<lower=0> sigma_y;
  vector[counties] z;
}
transformed parameters {
  vector[counties] alpha = mu_alpha + sigma_alpha * z;
}
model {
  mu_alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma_alpha ~ std_normal();
  sigma_y ~ std_normal();
  z ~ std_normal();
  log_radon ~ normal_id_glm(X, alpha[county_from_one], beta, sigma_y);
}
