data {
  int y_rows;
  real sigma1;
  vector[y_rows] y;
}
parameters {
  real mu;
  real<lower=0> alpha0;
  real<lower=0, upper=1> alpha1;
  real<lower=0, upper=1 - alpha1> beta1;
}
model {
  vector[y_rows] shock = alpha0 + alpha1 * square(y - mu);
  vector[y_rows] variances;
  variances[1] = square(sigma1);
  for (t in 2:y_rows) {
    variances[t] = shock[t - 1] + beta1 * variances[t - 1];
  }
  y ~ normal(mu, sqrt(variances));
}
