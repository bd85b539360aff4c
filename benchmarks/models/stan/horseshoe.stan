data {
  int x_rows, x_columns;
  matrix[x_rows, x_columns] x;
  array[x_rows] int y;
  real scale_icept, scale_global, nu_global, nu_local, slab_scale, slab_df;
}
parameters {
  vector[x_columns] z;
  vector<lower=0>[x_columns] l;
  real<lower=0> tau;
  real<lower=0> caux;
  real beta0;
}
model {
  real c = slab_scale * sqrt(caux);
  vector[x_columns] scale = tau * l;
  z ~ std_normal();
  l ~ student_t(nu_local, 0, 1);
  tau ~ student_t(nu_global, 0, 2 * scale_global);
  caux ~ inv_gamma(slab_df / 2, slab_df / 2);
  beta0 ~ normal(0, scale_icept);
  y ~ bernoulli_logit_glm(x, beta0, c * z .* scale ./ sqrt(square(c) + square(scale)));
}
