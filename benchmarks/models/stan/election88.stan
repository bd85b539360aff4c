data {
  int X_rows, X_columns;
  array[X_rows] int age_from_one, edu_from_one, age_edu_from_one, state_from_one, region_from_one;
  array[X_rows] int y;
  matrix[X_rows, X_columns] X;
}
parameters {
  real<lower=0, upper=100> sigma_a, sigma_b, sigma_c, sigma_d, sigma_e;
  vector[max(age_from_one)] a;
  vector[max(edu_from_one)] b;
  vector[max(age_edu_from_one)] c;
  vector[max(state_from_one)] d;
  vector[max(region_from_one)] e;
  vector[X_columns] beta;
}
model {
  a ~ normal(0, sigma_a);
  b ~ normal(0, sigma_b);
  c ~ normal(0, sigma_c);
  d ~ normal(0, sigma_d);
  e ~ normal(0, sigma_e);
  beta ~ normal(0, 100);
  y ~ bernoulli_logit_glm(
    X,
    a[age_from_one] + b[edu_from_one] + c[age_edu_from_one] + d[state_from_one] + e[region_from_one],
    beta
  );
}
