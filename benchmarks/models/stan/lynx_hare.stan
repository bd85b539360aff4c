functions {
  vector predation(real t, vector z, vector theta) {
    return [(theta[1] - theta[2] * z[2]) * z[1], (theta[4] * z[1] - theta[3]) * z[2]]';
  }
}
data {
  int y_rows;
  array[y_rows] real times;
  array[y_rows] vector[2] y;
}
parameters {
  vector<lower=0>[4] theta;
  vector<lower=0>[2] z_init;
  vector<lower=0>[2] sigma;
}
model {
  array[y_rows - 1] vector[2] z
    = ode_rk45_tol(predation, z_init, times[1], times[2:], 1e-5, 1e-3, 4096, theta);
  theta ~ normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]);
  z_init ~ lognormal(log(10), 1);
  sigma ~ lognormal(-1, 1);
  y[1] ~ lognormal(log(z_init), sigma);
  for (k in 1:2) {
    y[2:, k] ~ lognormal(log(z[:, k]), sigma[k]);
  }
}
