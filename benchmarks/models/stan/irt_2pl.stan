data {
  int y_rows, y_columns;
  array[y_rows, y_columns] int y;
}
parameters {
  real<lower=0> sigma_theta;
  real<lower=0> sigma_a;
  real<lower=0> sigma_b;
  real mu_b;
  vector[y_columns] theta;
  vector<lower=0>[y_rows] a;
  vector[y_rows] b;
}
model {
  sigma_theta ~ cauchy(0, 2);
  sigma_a ~ cauchy(0, 2);
  sigma_b ~ cauchy(0, 2);
  mu_b ~ normal(0, 5);
  theta ~ normal(0, sigma_theta);
  a ~ lognormal(0, sigma_a);
  b ~ normal(mu_b, sigma_b);
  for (i in 1:y_rows) {
    y[i] ~ bernoulli_logit(a[i] * (theta - b[i]));
  }
}
