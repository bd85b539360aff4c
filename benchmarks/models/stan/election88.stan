functions {
  array[] int from_one(array[] int index) {
    array[size(index)] int shifted;
    for (n in 1:size(index)) {
      shifted[n] = index[n] + 1;
    }
    return shifted;
  }
}
data {
  int X_rows, X_columns;
  array[X_rows] int age, edu, age_edu, state, region, y;
  matrix[X_rows, X_columns] X;
}
transformed data {
  array[X_rows] int in_a = from_one(age), in_b = from_one(edu), in_c = from_one(age_edu);
  array[X_rows] int in_d = from_one(state), in_e = from_one(region);
}
parameters {
  real<lower=0, upper=100> sigma_a, sigma_b, sigma_c, sigma_d, sigma_e;
  vector[max(in_a)] a;
  vector[max(in_b)] b;
  vector[max(in_c)] c;
  vector[max(in_d)] d;
  vector[max(in_e)] e;
  vector[X_columns] beta;
}
model {
  a ~ normal(0, sigma_a);
  b ~ normal(0, sigma_b);
  c ~ normal(0, sigma_c);
  d ~ normal(0, sigma_d);
  e ~ normal(0, sigma_e);
  beta ~ normal(0, 100);
  y ~ bernoulli_logit_glm(X, a[in_a] + b[in_b] + c[in_c] + d[in_d] + e[in_e], beta);
}
