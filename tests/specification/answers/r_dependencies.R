## across_by_prefix
d <- mutate(d, across(starts_with("size"), ~ .x / visits))
## across_by_type
d <- mutate_if(d, is.double, ~ .x^2)
## across_with_new_names
d <- mutate(d, across(starts_with("vis"), ~ .x^2, .names = "sq_{.col}"))
d$size1 <- d$sq_visits
## rename_after_transformation
e <- mutate_at(d, vars(starts_with("vis")), ~ .x * cost) |> rename_with(~ paste0("x_", .x), starts_with("vis"))
d <- mutate(e, size1 = x_visits)
## loop_over_unknown_positions
for (i in 7:(ncol(d) - 1)) d[[i]] <- d[[i]] * d$age
## loop_over_unknown_names
for (v in grep("^size", names(d), value = TRUE)) d[d$visits > 0, v] <- 0
## lapply_over_all_columns
d[] <- lapply(d, function(x) x^2)
## lapply_over_unknown_columns
columns <- grep("^size", names(d))
d[columns] <- lapply(d[columns], function(x) x + d$cost)
## cell_mask
d[d < 0] <- 0
## loop_over_rows
for (i in 1:nrow(d)) if (d$visits[i] > 0) d$size1[i] <- d$cost[i]
## loop_over_groups
for (g in unique(d$area)) {
  level <- mean(d$visits[d$area == g])
  d$size1[d$area == g] <- level
}
## condition_on_data
f <- function(x, y) if (mean(x) > mean(y)) x else y
d <- mutate(d, size1 = f(visits, cost))
## row_statistics
d <- mutate(d, size1 = rowMeans(across(c(visits, cost))))
## apply_over_rows
d$size1 <- apply(d[, c("visits", "cost")], 1, max)
## group_function_as_argument
d$size1 <- ave(d$visits, d$area, FUN = mean)
## case_match
d <- mutate(d, size1 = case_match(area, 1 ~ visits, .default = cost))
## row_number_after_sorting
d <- arrange(d, visits) |> mutate(size1 = row_number())
## unite
d <- tidyr::unite(d, "size1", visits, cost, remove = FALSE)
## lookup_table
d$size1 <- seq(10, 1000, 10)[d$area]
## closure_by_group
d$size1 <- ave(d$visits, d$area, FUN = function(x) x - mean(x))
## row_count_by_group
d <- add_count(d, area, wt = visits, name = "total") |> mutate(size1 = total)
## missing_scalar_extended_by_assignment
band <- NA
band[d$visits > 0] <- 1
band[d$visits <= 0] <- 2
d$size1 <- band
## statistic_of_selected_rows
d$size1[d$age > 40] <- mean(d$visits[d$age > 40])
## listed_function_on_unknown_columns
d <- mutate(d, across(starts_with("vis"), list(share = ~ .x / age)), size1 = visits_share)
## funs
d <- mutate_at(d, vars(size1), funs(. / visits))
## loaded_values_of_replaced_column
old <- d$visits
d$visits <- 0
d$size1 <- old
## loaded_values_in_earlier_frame
e <- d
d$visits <- 0
d$size1 <- as.numeric(e$visits > 0)
## column_loop_with_temporary
for (v in names(d)[grepl("^size", names(d))]) {
  x <- d[[v]]
  x[x < 0] <- 0
  d[[v]] <- x
}
## loop_over_existing_columns
for (v in intersect(c("size1", "absent"), names(d))) d[[v]] <- d[[v]] * d$visits
## row_statistic_of_matching_columns
d <- mutate(d, part_a = visits, part_b = cost)
d <- mutate(d, size1 = rowSums(across(starts_with("part_"))))
## row_statistic_of_matching_selection
d <- mutate(d, part_a = visits, part_b = cost)
d$size1 <- rowMeans(select(d, starts_with("part_")))
## principal_component
d$size1 <- prcomp(d[, c("visits", "cost")], scale. = TRUE)$x[, 1]
## clusters_of_selected_columns
d$size1 <- cutree(hclust(dist(d[, c("visits", "cost")])), 5)
## model_coefficient
fit <- lm(visits ~ cost, d)
d$size1 <- d$age * coef(fit)[2]
## model_member
d$size1 <- lm(visits ~ cost, d)$residuals
## model_of_either_branch
fit <- if (mean(d$age) > -1e6) lm(cost ~ visits, d) else lm(cost ~ visits - 1, d)
d$size1 <- resid(fit)
## computed_constant
d$size1 <- d$visits > qchisq(as.integer(strsplit("1 2", " +")[[1]][1]) / 2, 1)
## scaled_frame
parts <- scale(d[, c("visits", "cost")])
d[, c("size1", "age")] <- parts
## apply_over_columns
parts <- data.frame(apply(d[, c("cost", "visits")], 2, rank))
d$size1 <- parts$visits
## frame_from_lapply
d$size1 <- as.data.frame(lapply(d[c("cost", "visits")], rank))$visits
## join_suffix
d$z <- d$cost
e <- transmute(d, store_row, z = visits)
d <- mutate(left_join(d, e, by = "store_row"), size1 = z.y)
## join_after_dropping_column
d <- mutate(d, size1 = cost)
e <- transmute(d, store_row, size1 = visits)
d <- merge(select(d, -size1), e, by = "store_row")
## join_by
e <- transmute(d, key = store_row, size1 = visits)
d <- inner_join(select(d, -size1), e, join_by(store_row == key))
## appended_definitions
first <- mutate(filter(d, store_row <= 100), size1 = visits)
d <- bind_rows(first, mutate(filter(d, store_row > 100), size1 = cost))
## lower_case_names
d <- mutate(select(d, -size1), SIZE1 = visits)
names(d) <- tolower(names(d))
## clean_names
d <- janitor::clean_names(mutate(select(d, -size1), Size1 = visits))
## suffix_removed_from_names
d <- mutate(select(d, -size1), size1_new = visits)
names(d) <- sub("_new$", "", names(d))
## relocated_position
e <- relocate(select(d, cost, age, visits), visits, .after = cost)
d$size1 <- e[[2]]
## merged_position
e <- merge(select(d, visits, store_row), select(d, store_row, cost), by = "store_row")
d$size1 <- e[[2]]
## pivot_wider
e <- tidyr::pivot_wider(transmute(d, store_row, name = "size1", value = visits))
d <- left_join(select(d, -size1), e, by = "store_row")
## pivot_wider_with_several_values
e <- transmute(d, store_row, name = "a", visits, cost)
d$size1 <- tidyr::pivot_wider(e, values_from = c(visits, cost))$visits_a
## pivot_longer_by_stub
d <- mutate(select(d, -size1), size1_a = visits)
d <- tidyr::pivot_longer(d, ends_with("_a"), names_to = c(".value", "wave"), names_sep = "_")
## reshape_to_long
d <- mutate(select(d, -size1), first = visits, second = cost)
d <- reshape(d, direction = "long", varying = list(c("first", "second")), v.names = "size1")
## dcast
e <- data.table::as.data.table(transmute(d, store_row, name = "total", value = visits))
d$size1 <- data.table::dcast(e, store_row ~ name, value.var = "value")$total
## dummy_columns
d <- fastDummies::dummy_cols(mutate(d, busy = as.numeric(visits > 0)), "busy")
d$size1 <- d$busy_1
## table_columns_by_group
d <- data.table::as.data.table(d)
d[, c("size1", "age") := lapply(.SD, median), by = list(area), .SDcols = c("visits", "cost")]
## table_set
d <- data.table::as.data.table(d)
data.table::set(d, which(d$visits > 0), "size1", 0)
## grouping_by_symbol
key <- "area"
d <- mutate(group_by(d, !!sym(key)), size1 = max(visits))
## adverb
compute <- purrr::safely(function(x, y) x * y)
d$size1 <- compute(d$visits, d$cost)$result
## partial_application
compute <- purrr::partial(pmax, d$visits)
d$size1 <- compute(d$cost)
## reduction_with_initial_value
d$size1 <- purrr::reduce(c("visits", "cost"), function(total, v) total + d[[v]], .init = 0)
## recode_from_car
d$size1 <- car::recode(round(d$visits), "lo:0 = 0; else = 1")
## nested_conditional_return
classify <- function(a, b) {
  if (a > 0) {
    if (b > 0) return(1)
  }
  0
}
d$size1 <- mapply(classify, d$visits, d$cost)
## verb_on_unknown_column
for (v in grep("^size", names(d), value = TRUE)) d <- mutate(d, !!v := .data[[v]] * visits)
## table_update_of_unknown_column
d <- data.table::as.data.table(d)
for (v in grep("^size", names(d), value = TRUE)) d[, (v) := get(v) + cost]
## table_converted_in_place
data.table::setDT(d)[, size1 := max(visits), by = area]
## rename_by_named_vector
d <- dplyr::rename(select(d, -size1), c(size1 = "visits"))
## value_in_quoted_code
d$size1 <- eval(bquote(.(d$visits) * d$cost))
## named_list
parts <- tibble::lst(d)
d$size1 <- parts$d$visits
## column_of_another_frame
e <- mutate(d, visits = visits * cost)
d$size1 <- e$visits
## first_rows_after_sorting
top <- arrange(d, visits)$store[1:20]
d$size1 <- d$store %in% top
## head_after_sorting
d$size1 <- d$store_row %in% head(d[order(d$visits), ], 20)$store_row
## stored_order
rows <- order(d$visits)
d$size1 <- d$store_row %in% d[rows, ][1:20, ]$store_row
## slice_by_group
first <- slice_head(arrange(d, visits), n = 1, by = area)
d$size1 <- d$store_row %in% first$store_row
## set_difference
d$size1 <- d$store_row %in% setdiff(d, filter(d, visits > 0))$store_row
## functional_update
d <- data.table::as.data.table(d)
d <- d[, `:=`(size1 = visits + cost)]
## rows_of_each_group
d <- data.table::as.data.table(d)
d$size1 <- d$store_row %in% d[, .SD[which.max(visits)], by = area]$store_row
## groups_that_satisfy_a_condition
d <- data.table::as.data.table(d)
d$size1 <- d$store_row %in% d[, if (mean(visits) > 0) .SD, by = store]$store_row
## row_numbers_by_group
d <- data.table::as.data.table(d)
d$size1 <- d$store_row %in% d[d[, .I[which.max(visits)], by = area]$V1]$store_row
## grouping_expression
d <- data.table::as.data.table(d)
d[, size1 := mean(cost), by = visits > 0]
## principal_components
d <- cbind(d, prcomp(d[, c("visits", "cost")])$x)
d$size1 <- d$PC1
## named_matrix
basis <- poly(d$visits, 2)
colnames(basis) <- c("linear", "quadratic")
d$size1 <- cbind(d, basis)$quadratic
## unnamed_table_in_mutate
d <- mutate(d, tibble(size1 = visits * cost))
## renaming_of_selected_columns
d <- mutate(select(d, -size1), old_size1 = visits)
d <- rename_with(d, ~ sub("old_", "", .x), starts_with("old_"))
## fitted_function
d$size1 <- ecdf(d$visits[d$age > median(d$age)])(d$cost)
## interpolating_function
interpolate <- approxfun(d$store_row, d$visits)
d$size1 <- interpolate(d$store_row)
## prediction_of_weighted_model
fit <- lm(I(age^2) ~ age, d, weights = rank(visits))
d$size1 <- predict(fit, d)
## column_by_matrix_index
options <- d[c("cost", "age")]
d$size1 <- options[cbind(1:nrow(d), 1 + (d$visits > median(d$visits)))]
## position_in_sorted_summary
ranking <- arrange(summarise(d, level = mean(visits), .by = store), level)
d$size1 <- match(d$store, ranking$store)
## head_of_sorted_column
ranking <- arrange(summarise(d, level = mean(visits), .by = store), level)
d$size1 <- d$store %in% head(ranking$store)
## row_count_from_dim
for (g in unique(d$store)) {
  part <- d[d$store == g & d$visits > median(d$visits), ]
  d$size1[d$store == g] <- dim(part)[1]
}
## empty_vector_is_null
controls <- c()
if (is.null(controls)) d$size1 <- d$visits
## environment_carried_between_iterations
state <- new.env()
state$previous <- 0
for (i in seq_len(nrow(d))) {
  d$size1[i] <- state$previous
  state$previous <- d$visits[i]
}
## loop_in_grouped_function
compute_total <- function(x) {
  total <- 0
  for (value in x) total <- total + value
  total
}
d <- mutate(group_by(d, busy = visits > median(visits)), size1 = compute_total(cost))
## join_after_dropping_pattern
e <- transmute(d, store_row, size1 = visits)
d$size1 <- d$size1 + 1
d <- left_join(select(d, -starts_with("size")), e, by = "store_row")
## preallocated_table
e <- data.frame(matrix(NA, nrow(d), 2))
e[, 1] <- d$visits
d$size1 <- e$X1
