data {
  int X_rows, X_columns, groups;
  matrix[X_rows, X_columns] X;
  array[X_rows] int group_from_one;
  vector[X_rows] y;
  int family;  // Normal, Bernoulli or Poisson.
  int predicts;  // Or else it gives the log likelihood.
}
transformed data {
  array[X_rows] int counts = to_int(to_array_1d(y));
}
parameters {
  real<lower=0> spread, sigma;
  vector[groups] z;
  vector[X_columns] beta;
}
generated quantities {
  vector[X_rows] result;
  {
    vector[X_rows] eta = (spread * z)[group_from_one] + X * beta;
    if (predicts) {
      if (family == 0) result = to_vector(normal_rng(eta, sigma));
      else if (family == 1) result = to_vector(bernoulli_logit_rng(eta));
      else result = to_vector(poisson_log_rng(eta));
    } else {
      for (n in 1:X_rows) {
        if (family == 0) result[n] = normal_lpdf(y[n] | eta[n], sigma);
        else if (family == 1) result[n] = bernoulli_logit_lpmf(counts[n] | eta[n]);
        else result[n] = poisson_log_lpmf(counts[n] | eta[n]);
      }
    }
  }
}
