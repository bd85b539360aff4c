data {
  int y_rows;
  vector[y_rows] sigma;
  vector[y_rows] y;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[y_rows] z;
}
transformed parameters {
  vector[y_rows] theta = mu + tau * z;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  z ~ std_normal();
  y ~ normal(theta, sigma);
}
