data {
  int x_rows;
  array[x_rows] int county;
  vector[x_rows] x, log_radon;
}
transformed data {
  int counties = max(county) + 1;
  array[x_rows] int county_from_one;
  for (n in 1:x_rows) {
    county_from_one[n] = county[n] + 1;
  }
}
parameters {
  cholesky_factor_corr[2] cholesky;
  real<lower=0> sigma;
  vector[2] mu;
  vector<lower=0>[2] tau;
  matrix[counties, 2] z;
}
transformed parameters {
  real rho = cholesky[2, 1];
}
model {
  vector[counties] intercept = mu[1] + tau[1] * col(z, 1);
  vector[counties] slope = mu[2] + z * (tau[2] * cholesky[2]');
  cholesky ~ lkj_corr_cholesky(2);
  sigma ~ std_normal();
  mu ~ normal(0, 5);
  tau ~ std_normal();
  to_vector(z) ~ std_normal();
  log_radon ~ normal(intercept[county_from_one] + slope[county_from_one] .* x, sigma);
}
