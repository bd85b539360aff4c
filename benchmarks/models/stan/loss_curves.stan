data {
  int loss_rows, times_rows;
  array[loss_rows] int cohort, period;
  vector[times_rows] times;
  vector[loss_rows] premium, loss;
}
transformed data {
  array[loss_rows] int cohort_from_one, period_from_one;
  for (n in 1:loss_rows) {
    cohort_from_one[n] = cohort[n] + 1;
    period_from_one[n] = period[n] + 1;
  }
  vector[times_rows] log_times = log(times);
  vector[loss_rows] share = loss ./ premium;
}
parameters {
  real<lower=0> omega, theta, tau, sigma;
  real mu;
  vector<lower=0>[max(cohort_from_one)] ratio;
}
model {
  vector[times_rows] growth = 1 - exp(-exp(omega * (log_times - log(theta))));
  omega ~ lognormal(0, 0.5);
  theta ~ lognormal(0, 0.5);
  mu ~ normal(0, 0.5);
  tau ~ lognormal(0, 0.5);
  sigma ~ lognormal(0, 0.7);
  ratio ~ lognormal(mu, tau);
  share ~ normal(ratio[cohort_from_one] .* growth[period_from_one], sigma);
}
